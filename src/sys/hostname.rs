//! Determines the name of this node.

use anyhow::ensure;

/// The environment variable that replaces the kernel's hostname, which in a container is not the name of the node.
/// Worker processes inherit the variable.
pub const NODE_NAME_VARIABLE: &str = "IOREGIME_NODE_NAME";
/// The maximum length of a DNS name, and so of the name of a Kubernetes node.
const MAX_NODE_NAME_LENGTH: usize = 253;

/// Returns the value of `NODE_NAME_VARIABLE`, or else the hostname. Replaces `/` by `_`, so that the result is valid as
/// a directory name on shared storage.
pub fn get_hostname() -> String {
    let read_kernel_hostname = || rustix::system::uname().nodename().to_string_lossy().into_owned();
    read_node_name_variable().unwrap_or_else(read_kernel_hostname).replace('/', "_")
}

/// Fails if `NODE_NAME_VARIABLE` is set to a value that is not a host name.
pub fn check_node_name_variable() -> anyhow::Result<()> {
    let Some(name) = read_node_name_variable() else { return Ok(()) };
    ensure!(
        is_valid_node_name(&name),
        "{NODE_NAME_VARIABLE}: {name:?} must start with a letter or a digit, and consist of at most \
         {MAX_NODE_NAME_LENGTH} letters, digits, `-`, `_` and `.`"
    );
    Ok(())
}

fn read_node_name_variable() -> Option<String> {
    let value = std::env::var_os(NODE_NAME_VARIABLE).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

fn is_valid_node_name(name: &str) -> bool {
    name.len() <= MAX_NODE_NAME_LENGTH
        && name.starts_with(|character: char| character.is_ascii_alphanumeric())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || "-_.".contains(character))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_name_with_path_syntax_or_excess_length_is_invalid() {
        assert!(is_valid_node_name("node-17.example.org"));
        for name in ["..", "a/b", "$(NODE)", "a b", &"a".repeat(254)] {
            assert!(!is_valid_node_name(name), "expected the node name {name:?} to be invalid");
        }
    }
}
