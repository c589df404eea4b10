//! Builds an empty `libcuda.so` that forwards to whichever `libcuda.so.1` is loaded, so that on a
//! machine with a real driver both names can be made to mean the simulator.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out = std::env::var("OUT_DIR").unwrap();
    let mut compiler = cc::Build::new().get_compiler().to_command();
    compiler.args(["-shared", "-nostdlib", "-xc", "/dev/null", "-o", &format!("{out}/alias.so")]);
    compiler.arg("-Wl,-soname,libcuda.so,--filter,libcuda.so.1");
    assert!(compiler.status().unwrap().success());
}
