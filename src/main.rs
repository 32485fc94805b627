//! The `quaycat` command.

fn main() -> std::process::ExitCode {
    quaycat::internal::main()
}
