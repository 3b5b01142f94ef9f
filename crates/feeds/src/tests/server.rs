//! A price service on loopback, which the tests of the command and of the controller use too.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

pub(crate) struct Server {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gets the number of a request, from 0, and its path and query. It gives all that is
    /// sent back.
    pub(crate) fn new(answer: impl Fn(usize, &str) -> String + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for (number, mut stream) in listener.incoming().flatten().enumerate() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let target = head[0].split(' ').nth(1).unwrap();
                requests.lock().unwrap().push(target.into());
                let _ = stream.write_all(answer(number, target).as_bytes());
            }
        });
        server
    }

    pub(crate) fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// `status` may go on with headers.
pub(crate) fn reply(status: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    )
}

pub(crate) fn parameter(target: &str, name: &str) -> i64 {
    let value = target
        .split(['?', '&'])
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.unwrap().parse().unwrap()
}

/// Energy-Charts' reply to `target`, with `price` for each hour by its start.
pub(crate) fn energy_charts(target: &str, price: impl Fn(i64) -> i64) -> String {
    let hours: Vec<i64> = (parameter(target, "start")..=parameter(target, "end"))
        .step_by(3600)
        .collect();
    let prices: Vec<i64> = hours.iter().map(|&hour| price(hour)).collect();
    let body = format!(
        r#"{{"license_info": "Test terms", "unix_seconds": {hours:?}, "price": {prices:?}, "unit": "EUR / MWh"}}"#
    );
    reply("200 OK", &body)
}
