use std::net::TcpStream;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

const IDENTITY: &[u8] = include_bytes!("server.pem");

#[expect(deprecated, reason = "it takes the one provider that crab is built with")]
pub fn accept(stream: TcpStream) -> StreamOwned<ServerConnection, TcpStream> {
    let certificate = CertificateDer::from_pem_slice(IDENTITY).unwrap();
    let key = PrivateKeyDer::from_pem_slice(IDENTITY).unwrap();
    let config =
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key);
    StreamOwned::new(ServerConnection::new(config.unwrap().into()).unwrap(), stream)
}
