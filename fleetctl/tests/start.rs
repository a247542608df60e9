//! What the program says when it cannot start. This test also makes cargo build it for the end-to-end tests.

use std::process::Command;

#[test]
fn without_a_kubeconfig_one_line_says_what_to_do() {
    let mut program = Command::new(env!("CARGO_BIN_EXE_fleetctl"));
    let output = program.arg("status").env_clear().env("HOME", "/nonexistent").output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
    assert!(message.starts_with("error: ") && message.contains("KUBECONFIG"), "{message}");
}
