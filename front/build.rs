fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The address of a hook must be this library's, whatever else has its name.
    println!("cargo::rustc-link-arg=-Wl,-Bsymbolic,-z,nodelete");
}
