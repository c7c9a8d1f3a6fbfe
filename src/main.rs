fn main() -> std::process::ExitCode {
    sdp_forwarder::main()
}
