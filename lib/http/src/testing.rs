//! A server with canned answers, for tests of this crate and of its users.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use url::Url;

/// Serves on loopback for the rest of the process. `answer` gets the path with its query, and the `Authorization`
/// header; it gives the status and any headers (`"302 Found\r\nLocation: /"`), and the body.
pub fn serve(answer: impl Fn(&str, Option<&str>) -> (String, Vec<u8>) + Send + 'static) -> io::Result<Url> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", listener.local_addr()?).parse().map_err(io::Error::other)?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
            let (head, body) = answer(path, request.iter().find_map(|line| line.strip_prefix("authorization: ")));
            // A client that has seen enough hangs up.
            stream.write_all(&[format!("HTTP/1.0 {head}\r\n\r\n").into_bytes(), body].concat()).ok();
        }
    });
    Ok(url)
}
