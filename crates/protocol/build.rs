//! Compiles the protocol, without needing `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = protox::compile(
        [
            "jobs.proto",
            "accounts.proto",
            "grid.proto",
            "trail.proto",
            "commands.proto",
            "agents.proto",
        ],
        ["proto"],
    )?;
    let boxed = [
        ".ebbtide.v1.Order.kind.launch",
        ".ebbtide.v1.Request.kind.submit",
        ".ebbtide.v1.Request.kind.start_step",
        ".ebbtide.v1.Request.kind.update",
    ];
    Ok(boxed
        .into_iter()
        .fold(tonic_prost_build::configure(), |builder, field| {
            builder.boxed(field)
        })
        .btree_map(".ebbtide.v1.Spec.licenses")
        .btree_map(".ebbtide.v1.Shape.variables")
        .btree_map(".ebbtide.v1.Arrangements.crontabs")
        .btree_map(".ebbtide.v1.Statistics")
        .type_attribute(
            ".ebbtide.v1.Request.kind",
            "#[derive(strum::IntoStaticStr)]",
        )
        .type_attribute(".ebbtide.v1.StepKey", "#[derive(PartialOrd, Ord)]")
        .compile_fds(files)?)
}
