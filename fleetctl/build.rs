fn main() {
    // The demo embeds the examples. The compiler tracks those files, but would miss a new one.
    println!("cargo::rerun-if-changed=../examples");
}
