//! A server with canned answers, for tests of this crate and of its users.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread;

use url::Url;

/// Serves on loopback for the rest of the process. `answer` gets the path with its query, and the `Authorization`
/// header; it gives the status and any headers (`"302 Found\r\nLocation: /"`), and the body.
pub fn serve(answer: impl Fn(&str, Option<&str>) -> (String, Vec<u8>) + Send + 'static) -> io::Result<Url> {
    serve_requests(move |request| answer(request.target(), request.header("authorization")))
}

/// The lines of a request's head.
pub struct Received(Vec<String>);

impl Received {
    pub fn method(&self) -> &str {
        self.word(0)
    }

    /// The path with its query. A proxy gets the whole URL.
    pub fn target(&self) -> &str {
        self.word(1)
    }

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    fn word(&self, index: usize) -> &str {
        self.0.first().and_then(|line| line.split(' ').nth(index)).unwrap_or_default()
    }
}

/// As [`serve`], with the method and all headers.
pub fn serve_requests(answer: impl Fn(&Received) -> (String, Vec<u8>) + Send + 'static) -> io::Result<Url> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}/", listener.local_addr()?).parse().map_err(io::Error::other)?;
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let lines = reader.by_ref().lines().map_while(Result::ok);
            let request = Received(lines.take_while(|line| !line.is_empty()).collect());
            // Closing a connection with unread data resets it.
            let length = request.header("content-length").and_then(|length| length.parse().ok());
            io::copy(&mut reader.take(length.unwrap_or(0)), &mut io::sink()).ok();
            let (head, body) = answer(&request);
            // A client that has seen enough hangs up.
            stream.write_all(&[format!("HTTP/1.0 {head}\r\n\r\n").into_bytes(), body].concat()).ok();
        }
    });
    Ok(url)
}
