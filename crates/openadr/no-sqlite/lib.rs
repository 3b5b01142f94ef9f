compile_error!("sqlx has no SQLite driver in this workspace; see Cargo.toml beside this file");
