//! Builds what the kit needs from a C compiler.

const KERNELS: &str = "include/weir_kit_kernels.h";

fn compile(arguments: &[&str], output: &str) {
    let output = format!("{}/{output}", std::env::var("OUT_DIR").unwrap());
    let mut compiler = cc::Build::new().get_compiler().to_command();
    assert!(compiler.args(arguments).args(["-o", &output]).status().unwrap().success());
}

fn main() {
    println!("cargo::rerun-if-changed={KERNELS}");
    compile(&["-E", "-P", "-xc", KERNELS], "kernels.i");
}
