//! Azure's clouds, and Microsoft Entra ID in each.

/// Azure's instance metadata service.
pub const METADATA_TOKEN_URL: &str = "http://169.254.169.254/metadata/identity/oauth2/token";

const PUBLIC_AUTHORITY_URL: &str = "https://login.microsoftonline.com";

/// How a namespace's host name ends, and who issues its tokens.
const CLOUDS: [(&str, &str); 3] = [
    (".servicebus.windows.net", PUBLIC_AUTHORITY_URL),
    (
        ".servicebus.usgovcloudapi.net",
        "https://login.microsoftonline.us",
    ),
    (
        ".servicebus.chinacloudapi.cn",
        "https://login.chinacloudapi.cn",
    ),
];

/// Whether the host is a namespace in any of the clouds.
pub fn is_namespace(host: &str) -> bool {
    authority_of(host).is_some()
}

/// That of the namespace's cloud, or else the public one.
pub fn authority_url(namespace: &str) -> &'static str {
    authority_of(namespace).unwrap_or(PUBLIC_AUTHORITY_URL)
}

pub fn token_url(authority_url: &str, tenant_id: &str) -> String {
    let authority_url = authority_url.trim_end_matches('/');
    format!("{authority_url}/{tenant_id}/oauth2/v2.0/token")
}

fn authority_of(host: &str) -> Option<&'static str> {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let cloud = CLOUDS.iter().find(|(suffix, _)| host.ends_with(suffix));
    cloud.map(|(_, authority_url)| *authority_url)
}
