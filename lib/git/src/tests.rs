//! Against the real `git`, over its own protocol and from disk. HTTP and SSH are tested end to end.

mod push;

use std::fs;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Command;

use fleet_http::Limits;
use rstest::rstest;
use tempfile::TempDir;

use super::*;

struct Origin {
    folder: TempDir,
    base_url: String,
}

impl Origin {
    fn new(local: bool) -> Self {
        let folder = TempDir::new().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let base_url = match local {
            true => format!("file://{}", folder.path().display()),
            false => format!("git://{}", listener.local_addr().unwrap()),
        };
        let base_path = format!("--base-path={}", folder.path().display());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let input = OwnedFd::from(stream.try_clone().unwrap());
                let output = OwnedFd::from(stream);
                let arguments = [
                    "daemon",
                    "--inetd",
                    "--export-all",
                    "--enable=receive-pack",
                    "--log-destination=none",
                    &base_path,
                ];
                Command::new("git").args(arguments).stdin(input).stdout(output).status().unwrap();
            }
        });
        Self { folder, base_url }
    }

    fn git(&self, repository: &str, arguments: &str) -> String {
        let folder = self.folder.path().join(repository);
        fs::create_dir_all(&folder).unwrap();
        let output = Command::new("git")
            .args(["-c", "user.name=Tester", "-c", "user.email=tester@example.test"])
            .args(arguments.split(' '))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    fn commit(&self, repository: &str, file: &str, content: &str) -> String {
        self.git(repository, "init -q --initial-branch=main");
        let path = self.folder.path().join(repository).join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self.git(repository, &format!("add {file}"));
        self.git(repository, "commit -q -m change");
        self.git(repository, "rev-parse HEAD")
    }

    fn remote(&self) -> Remote {
        Remote { address: format!("{}/app", self.base_url).parse().unwrap(), access: Access::default() }
    }
}

fn client() -> Git {
    Git::new(Http::default(), true)
}

fn read(snapshot: &Snapshot, path: &str) -> String {
    String::from_utf8(
        snapshot.reader(std::rc::Rc::new(|_| SubmoduleAccess::WithCredential)).unwrap().read(path, 100).unwrap(),
    )
    .unwrap()
}

#[rstest]
fn a_branch_is_followed_through_commits_and_a_force_push(#[values(true, false)] local: bool) {
    let origin = Origin::new(local);
    let git = client();
    let latest = || git.snapshot(&origin.remote(), &Reference::MasterOrDefault).unwrap();
    let first_id = origin.commit("app", "a/b.yaml", "1");
    let first = latest();
    let commit = first.commit();
    assert_eq!((&*commit.id, &*commit.subject, &*commit.author), (&*first_id, "change", "Tester"));

    origin.commit("app", "a/b.yaml", "2");
    assert_eq!(read(&latest(), "a/b.yaml"), "2");
    origin.git("app", &format!("reset -q --hard {first_id}"));
    origin.commit("app", "a/b.yaml", "3");
    assert_eq!((read(&latest(), "a/b.yaml"), read(&first, "a/b.yaml")), ("3".into(), "1".into()));

    origin.git("app", &format!("branch master {first_id}"));
    assert_eq!(latest().commit().id, first_id);
}

#[rstest]
fn revisions_behind_the_tip_are_found(#[values(true, false)] local: bool) {
    let origin = Origin::new(local);
    let git = client();
    let old = origin.commit("app", "a", "old");
    origin.commit("app", "a", "tagged");
    origin.git("app", "tag -a -m release v1");
    origin.commit("app", "a", "new");
    let at = |revision: &str| git.snapshot(&origin.remote(), &Reference::Revision(revision.into()));
    let tagged = at("v1").unwrap();
    assert_eq!((read(&tagged, "a"), read(&at(&old).unwrap(), "a")), ("tagged".into(), "old".into()));
    assert_eq!(at("main").err(), Some(Error::NoRevision { name: "main".into(), is_branch: true }));
    assert_eq!(at(&"1".repeat(40)).err(), Some(Error::NoCommit { id: "1".repeat(40) }));
    origin.commit("app", "a", "newer");
    assert_eq!(read(&git.snapshot(&origin.remote(), &Reference::Head).unwrap(), "a"), "newer");
}

#[rstest]
fn a_tag_that_is_made_anew_on_the_same_commit_is_fetched(#[values(true, false)] local: bool) {
    let origin = Origin::new(local);
    let git = client();
    origin.commit("app", "a", "old");
    origin.commit("app", "a", "tagged");
    let tag = |how: &str| {
        origin.git("app", &format!("tag --force {how}"));
        git.snapshot(&origin.remote(), &Reference::Revision("refs/tags/v1".into())).unwrap()
    };
    let lightweight = tag("v1");
    assert_eq!((lightweight.tag(), lightweight.raw_objects().unwrap().tag), (Some("v1"), None));
    let first = tag("-m first v1");
    let second = tag("-m second v1");
    assert!(!lightweight.is_same(&first) && !first.is_same(&second));
    let raw = second.raw_objects().unwrap();
    assert_eq!(raw.tag.unwrap().trim_ascii(), origin.git("app", "cat-file tag v1").as_bytes());
    assert_eq!(raw.commit.trim_ascii(), origin.git("app", "cat-file commit HEAD").as_bytes());
}

#[test]
fn a_missing_branch_names_those_that_exist() {
    let origin = Origin::new(false);
    origin.git("app", "init -q --initial-branch=main");
    let error = || client().snapshot(&origin.remote(), &Reference::Branch("mian".into())).err().unwrap();
    assert_eq!(error(), Error::Empty);
    origin.commit("app", "a", "1");
    assert_eq!(error().to_string(), r#"branch "mian" does not exist; the repository has "main""#);
}

#[test]
fn a_submodule_reads_as_a_folder_at_its_pinned_commit() {
    let origin = Origin::new(false);
    let pinned = origin.commit("lib", "base/a.yaml", "pinned");
    origin.commit("lib", "base/a.yaml", "later");
    origin.commit("app", "own.yaml", "own");
    for path in ["vendor/lib", "gone"] {
        origin.git("app", &format!("update-index --add --cacheinfo 160000,{pinned},{path}"));
    }
    let modules = "[submodule \"a\"]\npath = vendor/lib\nurl = ../lib\n[submodule \"b\"]\npath = gone\nurl = ../gone\n";
    origin.commit("app", ".gitmodules", modules);
    let snapshot = client().snapshot(&origin.remote(), &Reference::Head).unwrap();
    assert_eq!(read(&snapshot, "vendor/lib/base/a.yaml"), "pinned");
    assert!(
        matches!(snapshot.reader(std::rc::Rc::new(|_| SubmoduleAccess::WithCredential)).unwrap().list("gone"), Err(Error::Submodule { path, .. }) if path == "gone")
    );
}

#[test]
fn local_repositories_need_permission() {
    let origin = Origin::new(true);
    let pinned = Reference::Revision(origin.commit("app", "a", "1")).pinned().unwrap();
    let git = Git::new(Http::default(), false);
    assert_eq!(git.list(&origin.remote()).err(), Some(Error::LocalRefused));
    assert_eq!(git.fetch(&origin.remote(), &pinned).err(), Some(Error::LocalRefused));
}

#[test]
fn a_fetch_past_the_size_limit_is_refused() {
    let origin = Origin::new(false);
    origin.commit("app", "a", &(0..20_000_u64).map(|n| (n * n * 7919).to_string()).collect::<String>());
    let git = Git::new(Http::new(Limits { bytes: 5000, ..Limits::default() }), false);
    let error = git.snapshot(&origin.remote(), &Reference::Head).err();
    assert_eq!(error, Some(Error::Transfer(fleet_http::Error::TooLarge { bytes: 5000 })));
}

#[test]
fn full_caches_refuse_a_large_fetch_but_no_small_one_until_there_is_room() {
    use sha2::Digest;
    let large = |seed: u32| {
        let origin = Origin::new(false);
        let digests = (seed..seed + 40_000).map(|number| sha2::Sha256::digest(number.to_le_bytes()));
        origin.commit(
            "app",
            "a",
            &digests
                .map(|digest| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, digest))
                .collect::<String>(),
        );
        origin
    };
    let first = large(0);
    let second = large(40_000);
    let git = Git::with_capacity(Http::default(), false, 2 << 20);
    let fetch = |origin: &Origin| git.snapshot(&origin.remote(), &Reference::Head);
    let held = fetch(&first).unwrap();
    assert_eq!(fetch(&second).err(), Some(Error::CacheFull { capacity: 2 << 20 }));
    first.commit("app", "b", "small");
    assert_eq!(read(&fetch(&first).unwrap(), "b"), "small");
    drop(held);
    fetch(&second).unwrap();
}

#[test]
fn a_cache_is_shared_only_with_equal_access_and_goes_with_its_last_snapshot() {
    let origin = Origin::new(false);
    let git = client();
    origin.commit("app", "a", "1");
    let mut other = origin.remote();
    other.access.credential = Some(Credential::SshKey("key".into()));
    let snapshots = [origin.remote(), origin.remote(), other].map(|remote| git.snapshot(&remote, &Reference::Head));
    let stores: Vec<_> = git.0.stores.lock().values().filter_map(Weak::upgrade).collect();
    let folders: Vec<_> = stores.into_iter().map(|store| store.open().unwrap().path().to_owned()).collect();
    assert_eq!(folders.len(), 2);
    drop(snapshots);
    assert!(!folders.iter().any(|folder| folder.exists()));
}

#[rstest]
#[case::plain_files("0123456789012345678901234567890123456789\trefs/heads/main\n", "dumb protocol")]
#[case::web_page("<html>Sign in</html>", "is not a git repository")]
fn a_listing_passes_caches_and_must_be_smart(#[case] body: &'static str, #[case] expected: &str) {
    let server = fleet_http::testing::serve_requests(move |request| match request.header("pragma") {
        Some("no-cache") => ("200 OK\r\nContent-Type: text/plain".into(), body.into()),
        _ => ("500 Stale".into(), Vec::new()),
    });
    let remote = Remote { address: server.unwrap().as_str().parse().unwrap(), access: Access::default() };
    let message = client().list(&remote).err().unwrap().to_string();
    assert!(message.contains(expected), "{message}");
}

#[rstest]
#[case::only_a_user("me", true)]
#[case::wrong_password("me:wrong", false)]
fn a_public_repository_is_listed_despite_a_user_in_its_address(#[case] user: &str, #[case] is_listed: bool) {
    let line = format!("{} refs/heads/main\0ofs-delta\n", "1".repeat(40));
    let listing = format!("001e# service=git-upload-pack\n0000{:04x}{line}0000", line.len() + 4);
    let server = fleet_http::testing::serve(move |_, credential| match credential {
        Some(_) => ("401 No".into(), Vec::new()),
        None => ("200 OK\r\nContent-Type: application/x-git-upload-pack-advertisement".into(), listing.clone().into()),
    });
    let address = format!("http://{user}@{}/app", server.unwrap().authority());
    let remote = Remote { address: address.parse().unwrap(), access: Access::default() };
    assert_eq!(client().list(&remote).is_ok(), is_listed);
}

#[test]
fn a_daemon_is_told_its_port_and_a_home_folder() {
    use std::io::Read;

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listener.local_addr().unwrap();
    let expected = format!("git-upload-pack ~me/app\0host={server}\0");
    let remote = Remote { address: format!("git://{server}/~me/app").parse().unwrap(), access: Access::default() };
    let listing = std::thread::spawn(move || client().list(&remote).is_ok());
    let mut request = [0; 256];
    let length = listener.accept().unwrap().0.read(&mut request).unwrap();
    assert_eq!(String::from_utf8_lossy(&request[4..length]), expected);
    assert!(!listing.join().unwrap());
}
