//! The way to a namespace: the address, the transport and the proxy.

use sdp_destination::table::{HIDDEN, Table};
use sdp_net::{Endpoint, Proxy};
use sdp_settings::keys::Keys;
use sdp_settings::{Login, Result, Secret, Section, address};
use url::Url;
use url::form_urlencoded::byte_serialize;

pub const PROXY_KEYS: Keys = &["url", "username", "password", "password-file"];

const AMQP_PORT: u16 = 5671;
const WEBSOCKETS_PORT: u16 = 443;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transport {
    #[default]
    Amqp,
    WebSockets,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RouteSettings {
    pub transport: Transport,
    pub custom_endpoint: Option<String>,
    proxy: Option<ProxySettings>,
}

#[derive(Clone, Debug, PartialEq)]
struct ProxySettings {
    url: Url,
    login: Option<Login>,
}

#[derive(Clone)]
pub struct Route {
    pub endpoint: Endpoint,
    pub transport: Transport,
    pub proxy: Proxy,
}

impl RouteSettings {
    pub fn read(publisher: &Section, string_asks_for_websockets: bool) -> Result<Self> {
        let custom_endpoint =
            publisher.read("custom-endpoint", |it| it.url(&["amqps", "sb", "wss"]))?;
        let proxy = match publisher.find("proxy") {
            Some(_) => Some(ProxySettings::read(&publisher.section("proxy")?)?),
            None => None,
        };
        let names = [
            ("amqp", Transport::Amqp),
            ("websockets", Transport::WebSockets),
        ];
        let transport = (publisher.read("transport", |it| it.choice(&names))?)
            .or_else(|| transport_of(custom_endpoint.as_deref()?))
            .unwrap_or(match string_asks_for_websockets || proxy.is_some() {
                true => Transport::WebSockets,
                false => Transport::Amqp,
            });
        Ok(Self {
            transport,
            custom_endpoint,
            proxy,
        })
    }

    /// `port` is the one that the connection string gives, if any.
    pub fn to(&self, namespace: &str, port: Option<u16>) -> Route {
        let (host, port) = match self.custom_endpoint.as_deref().and_then(address::of_url) {
            Some(custom) => (custom.host, custom.port),
            None => (namespace.to_owned(), port),
        };
        let (usual_port, usual_proxy) = match self.transport {
            Transport::Amqp => (AMQP_PORT, Proxy::None),
            Transport::WebSockets => (WEBSOCKETS_PORT, Proxy::Environment),
        };
        Route {
            endpoint: Endpoint::new(&host, port.unwrap_or(usual_port), true),
            transport: self.transport,
            proxy: self.own_proxy().unwrap_or(usual_proxy),
        }
    }

    /// The one that the publisher names, which takes the place of the environment's.
    pub fn own_proxy(&self) -> Option<Proxy> {
        self.proxy.as_ref().map(ProxySettings::proxy)
    }

    pub fn describe(&self, table: &mut Table) {
        let transport = match self.transport {
            Transport::Amqp => "amqp",
            Transport::WebSockets => "websockets",
        };
        table.row("transport", transport);
        table.optional("custom-endpoint", self.custom_endpoint.as_ref());
        if let Some(ProxySettings { url, login }) = &self.proxy {
            table.row("proxy.url", url.origin().ascii_serialization());
            table.optional("proxy.username", login.as_ref().map(|it| &it.username));
            table.optional("proxy.password", login.as_ref().map(|_| HIDDEN));
        }
    }
}

/// The transport that a custom endpoint leaves no doubt about.
fn transport_of(custom_endpoint: &str) -> Option<Transport> {
    let url = Url::parse(custom_endpoint).ok()?;
    match (url.scheme(), url.port()) {
        ("wss", _) => Some(Transport::WebSockets),
        ("amqps", None) | (_, Some(AMQP_PORT)) => Some(Transport::Amqp),
        _ => None,
    }
}

impl ProxySettings {
    fn read(section: &Section) -> Result<Self> {
        section.allow_only(&[PROXY_KEYS])?;
        let value = section.require("url")?;
        if value.text().contains('@') {
            return Err(value.error("give the user and the password as `username` and `password`"));
        }
        let url = Url::parse(&value.url(&["http", "https"])?);
        let has_login = PROXY_KEYS[1..].iter().any(|key| section.mentions(key));
        Ok(Self {
            url: url.map_err(|_| value.expected("a URL such as http://proxy:3128"))?,
            login: has_login.then(|| section.login()).transpose()?,
        })
    }

    fn proxy(&self) -> Proxy {
        // A form writes a space as a plus sign, which a URL's user and password do not.
        let escaped = |text: &str| String::from_iter(byte_serialize(text.as_bytes()));
        let escaped = |text: &str| escaped(text).replace('+', "%20");
        let mut url = self.url.origin().ascii_serialization();
        if let Some(Login { username, password }) = &self.login {
            let login = format!("://{}:{}@", escaped(username), escaped(password.expose()));
            url = url.replacen("://", &login, 1);
        }
        Proxy::Given(Secret::new(url))
    }
}
