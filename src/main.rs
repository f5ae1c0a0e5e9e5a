fn main() -> std::process::ExitCode {
    rkind::cli::main()
}
