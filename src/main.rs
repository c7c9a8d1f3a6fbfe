fn main() {
    sdp_forwarder::main()
}
