//! Names the library like the driver, so that once loaded it answers `dlopen("libcuda.so.1")`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg=-Wl,-soname,libcuda.so.1,-z,nodelete,-Bsymbolic");
}
