//! The memory limit of the container that this process runs in.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

/// Version 1 of cgroups says "no limit" with a number near the largest.
const UNLIMITED: usize = usize::MAX >> 2;

/// In bytes. The lowest counts, as a pod or a slice may have a limit that its container lacks.
pub fn of_container() -> Option<usize> {
    let groups = read_to_string("/proc/self/cgroup").ok()?;
    lowest(Path::new("/sys/fs/cgroup"), &groups)
}

fn lowest(mount: &Path, groups: &str) -> Option<usize> {
    let files = groups.lines().flat_map(|line| limit_files(mount, line));
    let limits = files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok());
    limits.filter(|limit| *limit < UNLIMITED).min()
}

/// For a line of `/proc/self/cgroup`. The root is among them: a container may see its own group there.
fn limit_files(mount: &Path, line: &str) -> Vec<PathBuf> {
    let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { return Vec::new() };
    let (root, file) = match controllers {
        "" => (mount.to_owned(), "memory.max"),
        _ if controllers.split(',').any(|name| name == "memory") => (mount.join("memory"), "memory.limit_in_bytes"),
        _ => return Vec::new(),
    };
    Path::new(group.trim_start_matches('/')).ancestors().map(|group| root.join(group).join(file)).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::own_namespace("0::/", &[("memory.max", "100\n")], Some(100))]
    #[case::none("0::/", &[("memory.max", "max\n")], None)]
    #[case::on_the_pod("0::/pod/app", &[("pod/app/memory.max", "max"), ("pod/memory.max", "200")], Some(200))]
    #[case::version_1("4:memory:/pod/app\n1:cpu:/", &[("memory/memory.limit_in_bytes", "300")], Some(300))]
    #[case::none_in_version_1("4:memory:/", &[("memory/memory.limit_in_bytes", "9223372036854771712")], None)]
    fn the_limit(#[case] groups: &str, #[case] files: &[(&str, &str)], #[case] expected: Option<usize>) {
        let mount = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let file = mount.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, content).unwrap();
        }
        assert_eq!(lowest(mount.path(), groups), expected);
    }
}
