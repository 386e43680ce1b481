# packaging/build defines the macros, and installs the files under %%{tree}.
Name: ioregime
Version: %{version_}
Release: 1
Summary: %{summary_}
License: MIT OR Apache-2.0
Packager: %{packager_}
Requires(pre): /usr/sbin/useradd

# RHEL 8 supports the xz payload format. The binary is already stripped, so the post-install scripts are disabled.
%global _binary_payload w6.xzdio
%global __os_install_post %{nil}
%global _build_id_links none

%description
%{description_}

%install
cp -a %{tree}/. %{buildroot}

%pre -f %{preinst}

%post
if [ "$1" -eq 1 ]; then
  systemctl --no-reload preset ioregime.service >/dev/null 2>&1 || true
fi

%preun
if [ "$1" -eq 0 ]; then
  systemctl disable --now ioregime.service >/dev/null 2>&1 || true
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  [ "$1" -eq 0 ] || systemctl try-restart ioregime.service || true
fi

%files
%dir /etc/ioregime
%dir /etc/ioregime/config.d
%config(noreplace) /etc/ioregime/config.toml
/usr/bin/ioregime
/usr/lib/systemd/system/ioregime.service
/usr/share/ioregime
/usr/share/bash-completion/completions/ioregime
/usr/share/fish/vendor_completions.d/ioregime.fish
/usr/share/zsh/site-functions/_ioregime
%doc /usr/share/doc/ioregime
%doc /usr/share/man/man1/*
