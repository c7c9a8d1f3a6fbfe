//! Made-up points with SDP's 18 fields.

const INDICATORS: [(&str, &str); 4] = [
    ("ifHCInOctets", "Bytes"),
    ("ifHCOutOctets", "Bytes"),
    ("ifInErrors", "Number"),
    ("ifOutErrors", "Number"),
];
const PORTS: u64 = 24;

pub(super) fn point(number: u64) -> String {
    let (indicator, units) = INDICATORS[number as usize % INDICATORS.len()];
    let object = number / INDICATORS.len() as u64;
    let (device, port) = (object / PORTS + 1, object % PORTS);
    serde_json::json!({
        "deviceId": device,
        "deviceName": format!("switch-{device:03}.example.net"),
        "deviceIp": format!("198.18.{}.{}", device / 256, device % 256),
        "peerId": 1,
        "objectId": object + 1,
        "objectName": format!("Ethernet1/{port}"),
        "objectDesc": "Access port",
        "pluginId": 1,
        "pluginName": "SNMP",
        "indicatorId": number + 1,
        "indicatorName": indicator,
        "format": 1,
        "value": (number.wrapping_mul(2_654_435_761) % 1_000_000).to_string(),
        "time": 1_790_000_000 + device,
        "clusterName": "demo",
        "peerIp": "198.19.0.1",
        "objectType": "Interface",
        "units": units,
    })
    .to_string()
}
