fn main() {
    println!("cargo::rerun-if-changed=src/driver/nvtx.c");
    cc::Build::new().file("src/driver/nvtx.c").flag("-fvisibility=hidden").compile("nvtx_shim");
}
