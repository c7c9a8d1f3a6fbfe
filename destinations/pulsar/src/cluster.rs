//! Finds a broker that answers, and the broker that owns a topic.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use pulsar::proto::CommandLookupTopic;
use pulsar::proto::base_command::Type;
use pulsar::proto::command_lookup_topic_response::LookupType;

use super::access::Access;
use super::settings::PulsarSettings;
use super::socket::{Address, Socket, command};

/// How long one host, or one partition, is tried alone.
const HEAD_START: Duration = Duration::from_secs(1);
/// The Java client's limit.
const MAX_REDIRECTS: usize = 20;

pub struct Cluster {
    pub access: Access,
    hosts: Vec<Address>,
    /// The index of the host that answered last.
    good_host: AtomicUsize,
}

impl Cluster {
    pub fn new(settings: &PulsarSettings) -> Result<Self, String> {
        let hosts = settings.service_urls().map(|url| Address::of(&url));
        Ok(Self {
            access: Access::new(settings)?,
            hosts: (hosts.collect::<Option<_>>()).ok_or("serviceUrl is not a list of hosts")?,
            good_host: AtomicUsize::new(0),
        })
    }

    /// A socket to the broker that owns the topic, which is one partition or not partitioned.
    pub async fn owner_of(&self, topic: &str) -> Result<Socket, String> {
        let mut socket = self.any_host().await?;
        let host = socket.address.clone();
        let mut authoritative = false;
        for _ in 0..MAX_REDIRECTS {
            let request = command(Type::Lookup, |command| {
                command.lookup_topic = Some(CommandLookupTopic {
                    topic: topic.into(),
                    authoritative: Some(authoritative),
                    ..Default::default()
                });
            });
            let answer = socket.ask(&self.access, topic, request).await?;
            let found = answer.lookup_topic_response.unwrap_or_default();
            if found.error.is_some() || found.response() == LookupType::Failed {
                return Err(socket.refusal(&self.access, topic, found.error(), found.message()));
            }
            let (url, kind) = match self.access.tls {
                Some(_) => (found.broker_service_url_tls(), "pulsar+ssl"),
                None => (found.broker_service_url(), "pulsar"),
            };
            let mut next = Address::of(url).ok_or_else(|| {
                let cause = format!("{topic}: its broker advertises no {kind}:// address");
                socket.address.blame(&cause)
            })?;
            if found.proxy_through_service_url() || socket.address.behind.is_some() {
                next = Address {
                    behind: Some(format!("{}:{}", next.host, next.port)),
                    ..host.clone()
                };
            }
            if next != socket.address {
                socket = Socket::open(&self.access, next).await.map_err(|cause| {
                    format!("cannot reach the broker of {topic}: {cause}; check the address that it advertises")
                })?;
            }
            if found.response() == LookupType::Connect {
                return Ok(socket);
            }
            authoritative = found.authoritative();
        }
        Err(host.blame(&format!("{topic}: the brokers keep passing the lookup on")))
    }

    pub async fn any_host(&self) -> Result<Socket, String> {
        let (first, count) = (self.good_host.load(Ordering::Relaxed), self.hosts.len());
        let tries = (first..first + count).map(|turn| async move {
            let index = turn % count;
            let socket = Socket::open(&self.access, self.hosts[index].clone()).await?;
            self.good_host.store(index, Ordering::Relaxed);
            Ok(socket)
        });
        first_success(tries).await.map_err(|mut causes| {
            causes.dedup();
            causes.join("; ")
        })
    }
}

/// Starts the tries in turn, each when the last has failed or has had its head start. A slow one
/// goes on meanwhile, so none needs a timeout.
pub async fn first_success<T>(
    mut tries: impl Iterator<Item = impl Future<Output = Result<T, String>>>,
) -> Result<T, Vec<String>> {
    let mut running = FuturesUnordered::new();
    let mut causes = Vec::new();
    loop {
        let next = match tries.next() {
            Some(next_try) => {
                running.push(next_try);
                match tokio::time::timeout(HEAD_START, running.next()).await {
                    Ok(next) => next,
                    Err(_) => continue,
                }
            }
            None => running.next().await,
        };
        match next {
            Some(Ok(found)) => return Ok(found),
            Some(Err(cause)) => causes.push(cause),
            None => return Err(causes),
        }
    }
}

/// A standalone broker never redirects a lookup and has no proxy, so these are played here.
#[cfg(test)]
mod tests {
    use futures::SinkExt;
    use pulsar::message::{Codec, Message as Frame};
    use pulsar::proto::CommandLookupTopicResponse;
    use tokio::net::TcpListener;
    use tokio_util::codec::Framed;

    use super::*;

    /// Answers a lookup by whether it is authoritative, and by the broker that the login named.
    async fn serve(
        answer: impl Fn(bool, &str) -> CommandLookupTopicResponse + Copy + Send + 'static,
    ) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let (mut frames, mut behind) = (Framed::new(socket, Codec), String::new());
                    while let Some(Ok(Frame { command: asked, .. })) = frames.next().await {
                        let reply = match (asked.connect, asked.lookup_topic) {
                            (Some(connect), _) => {
                                behind = connect.proxy_to_broker_url().into();
                                command(Type::Connected, |it| {
                                    it.connected = Some(Default::default())
                                })
                            }
                            (_, lookup) => {
                                let found = answer(lookup.unwrap().authoritative(), &behind);
                                command(Type::LookupResponse, |it| {
                                    it.lookup_topic_response = Some(found)
                                })
                            }
                        };
                        let (command, payload) = (*reply, None);
                        frames.send(Frame { command, payload }).await.unwrap();
                    }
                });
            }
        });
        port
    }

    fn found(kind: LookupType, port: u16, is_proxied: bool) -> CommandLookupTopicResponse {
        CommandLookupTopicResponse {
            response: Some(kind.into()),
            broker_service_url: Some(format!("pulsar://127.0.0.1:{port}")),
            authoritative: Some(true),
            proxy_through_service_url: Some(is_proxied),
            ..Default::default()
        }
    }

    async fn owner_by(port: u16) -> Result<Address, String> {
        let cluster = Cluster {
            access: Access {
                tls: None,
                auth: super::super::settings::PulsarAuth::None,
            },
            hosts: vec![Address::of(&format!("pulsar://127.0.0.1:{port}")).unwrap()],
            good_host: AtomicUsize::new(0),
        };
        Ok(cluster.owner_of("topic").await?.address)
    }

    #[tokio::test]
    async fn a_redirect_is_followed_with_its_authority() {
        let owner = serve(|_, _| unreachable!()).await;
        let leader = serve(move |is_authoritative, _| {
            assert!(is_authoritative);
            found(LookupType::Connect, owner, false)
        })
        .await;
        let first = serve(move |_, _| found(LookupType::Redirect, leader, false)).await;
        let address = owner_by(first).await.unwrap();
        assert_eq!((address.port, address.behind), (owner, None));
    }

    #[tokio::test]
    async fn behind_a_proxy_every_broker_is_reached_through_it() {
        let leader = serve(|_, _| unreachable!()).await;
        let owner = serve(|_, _| unreachable!()).await;
        let proxy = serve(move |_, behind| match behind {
            "" => found(LookupType::Redirect, leader, true),
            _ => found(LookupType::Connect, owner, false),
        })
        .await;
        let address = owner_by(proxy).await.unwrap();
        let expected = (proxy, Some(format!("127.0.0.1:{owner}")));
        assert_eq!((address.port, address.behind), expected);
    }

    #[tokio::test]
    async fn endless_redirects_are_an_error() {
        let broker = serve(|_, _| unreachable!()).await;
        let proxy = serve(move |_, _| found(LookupType::Redirect, broker, true)).await;
        let error = owner_by(proxy).await.err().unwrap();
        assert!(error.contains("keep passing the lookup on"), "{error}");
    }
}
