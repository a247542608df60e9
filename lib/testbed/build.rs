fn main() {
    // The compiler tracks the embedded files, but would miss a new one.
    println!("cargo::rerun-if-changed=../../charts");
}
