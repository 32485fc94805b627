//! The `quaycat` command.

fn main() -> std::process::ExitCode {
    quaycat::cli::main()
}
