//! Tests that credentials in the mount table appear in neither a recording nor the report of `check`.

use std::io::Read;

use ioregime::sys::hostname::get_hostname;

use crate::support::*;

#[test]
fn mount_credentials_are_absent_from_recording_and_check_report() {
    let root_directory = create_temp_dir();
    write_file(root_directory.path().join("proc/diskstats"), "");
    write_file(
        root_directory.path().join("proc/self/mountinfo"),
        "20 1 0:50 / /ftp rw - fuse ftp://alice:SECRET@host/ rw,user_id=0\n\
         21 1 0:51 / /share rw - cifs //host/share rw,username=SECRET,domain=SECRET\n\
         22 1 0:52 / /home rw - nfs4 server:/home rw,vers=4.2\n\
         unparsable - fuse SECRET@host:/ rw\n",
    );
    write_file(
        root_directory.path().join("proc/self/mountstats"),
        "device ftp://alice:SECRET@host/ mounted on /ftp with fstype fuse\n",
    );
    let baselines = r#"{"format":1,"resources":{},"canaries":{
        "a ftp://alice:SECRET@host/":[4000000000000,[null,null,null,null]],
        "b 10.0.0.1@tcp:/fs":[4000000000000,[null,null,null,null]]}}"#;
    write_file(root_directory.path().join("state").join(get_hostname()).join("baselines.json"), baselines);
    let run_in_root = |arguments: &[&str]| {
        run_command(
            create_command().current_dir(&root_directory).args(["--root", ".", "--state-dir", "state"]).args(arguments),
        )
    };

    assert_eq!(run_in_root(&["record", "out.tar.zst", "--seconds", "3"]).code, 0);
    let mut archive = Vec::new();
    let file = std::fs::File::open(root_directory.path().join("out.tar.zst")).unwrap();
    zstd::Decoder::new(file).unwrap().read_to_end(&mut archive).unwrap();
    let archive = String::from_utf8_lossy(&archive);
    assert_contains(&archive, "/home rw - nfs4 server:/home");
    assert_contains(&archive, "b 10.0.0.1@tcp:/fs");
    assert!(!archive.contains("SECRET"));

    let report = run_in_root(&["check"]).stdout;
    assert_contains(&report, "skipped 1 malformed line");
    assert!(!report.contains("SECRET"), "expected no credential SECRET in the check report: {report}");
}
