//! The one way to reach a server, though librdkafka takes only the choice of address from it.
//!
//! A [`Dialer`] looks a name up, races its addresses, goes through a [`Proxy`] and sets up [`Tls`].
//! [`http::Client`] sends requests on such connections. Each step is one of the [`Waits`], so it has
//! a deadline, and status can name it.

mod addresses;
mod dialer;
pub mod http;
mod moves;
mod proxy;
mod stream;
mod tls;
mod waits;

pub use self::addresses::first_to_answer;
pub use self::dialer::Dialer;
pub use self::moves::any_name_moves;
pub use self::proxy::Proxy;
pub use self::stream::{Endpoint, Stream};
pub use self::tls::{Authorities, Identity, TLS_KEYS, Tls, Verification};
pub use self::waits::Waits;

/// The innermost cause of an error, which is the one that an operator can act on.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    sdp_formats::text::printable(&error.to_string())
}
