fn main() -> std::process::ExitCode {
    politegate::main()
}
