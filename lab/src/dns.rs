//! Asks Davit's DNS server.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use hickory_proto::{
    op::{Message, Query},
    rr::{Name, RecordType},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
};

fn question(name: &str, kind: RecordType) -> anyhow::Result<Vec<u8>> {
    Ok(Message::query().add_query(Query::query(Name::from_ascii(format!("{name}."))?, kind)).to_vec()?)
}

pub async fn over_udp(server: SocketAddr, name: &str, kind: RecordType) -> anyhow::Result<Message> {
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(server).await?;
    socket.send(&question(name, kind)?).await?;
    let mut reply = [0; 512];
    let length = tokio::time::timeout(Duration::from_secs(5), socket.recv(&mut reply)).await??;
    Ok(Message::from_vec(&reply[..length])?)
}

pub async fn over_tcp(server: SocketAddr, name: &str, kind: RecordType) -> anyhow::Result<Message> {
    let (mut stream, question) = (TcpStream::connect(server).await?, question(name, kind)?);
    stream.write_u16(question.len() as u16).await?;
    stream.write_all(&question).await?;
    let mut reply = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut reply).await?;
    Ok(Message::from_vec(&reply)?)
}

/// Sorted.
pub async fn addresses(server: SocketAddr, name: &str) -> anyhow::Result<Vec<IpAddr>> {
    let kind = if server.is_ipv4() { RecordType::A } else { RecordType::AAAA };
    let mut found: Vec<IpAddr> =
        over_udp(server, name, kind).await?.answers.iter().filter_map(|record| record.data.ip_addr()).collect();
    found.sort();
    Ok(found)
}
