//! What a controller asks of its database before it sends the authority's key there.

use super::postgres::Postgres;
use crate::support::{Lab, NODES};

/// An authority, with a certificate for the server at `db.test` and one for its client.
const CERTIFICATES: &str = "set -e
new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1'
leaf='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
$new -subj /CN=ca -keyout ca.key -out ca.pem
$new -subj /CN=other -keyout other.key -out other.pem
$new $leaf -subj /CN=ebbtide -keyout client.key -out client.pem
$new $leaf -subj /CN=db -addext subjectAltName=DNS:db.test -keyout postgres/data/server.key -out postgres/data/server.crt
cp ca.pem postgres/data; chown --reference postgres/data postgres/data/server.*";

/// The server is on loopback, but under a name that could be any machine's.
fn restore(postgres: &Postgres, host: &str, parameters: &str) -> String {
    let url = postgres.url.replace("127.0.0.1", host);
    let empty = format!(
        "psql -q {} -c 'DROP SCHEMA public CASCADE; CREATE SCHEMA public' 2>/dev/null",
        postgres.url
    );
    format!(
        "{empty}; rm -rf new; ebbtide restore copy.db --state new --database '{url}?hostaddr=127.0.0.1&{parameters}'"
    )
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_elsewhere_must_prove_who_it_is_unless_tls_is_turned_off() {
    let lab = Lab::up(NODES);
    let postgres = Postgres::start(&lab);
    let configure = |line: &str| lab.sh(&format!("{0} stop; {line}; {0} start", postgres.rig));
    lab.sh("ebbtide backup copy.db");
    for parameters in ["", "sslmode=prefer", "sslmode=require"] {
        lab.refuses(
            &restore(&postgres, "db.test", parameters),
            "sslmode=disable",
        );
    }
    lab.sh(&restore(&postgres, "db.test", "sslmode=disable"));
    lab.refuses(
        &restore(&postgres, "db.test", "sslmode=maybe"),
        "not `maybe`",
    );

    lab.sh(CERTIFICATES);
    configure("printf \"ssl = on\\nssl_ca_file = 'ca.pem'\\n\" >> postgres/data/postgresql.conf");
    for parameters in [
        "",
        "sslmode=require",
        "sslrootcert=system",
        "sslrootcert=other.pem",
    ] {
        lab.refuses(&restore(&postgres, "db.test", parameters), "certificate");
    }
    lab.refuses(
        &restore(&postgres, "wrong.test", "sslrootcert=ca.pem"),
        "certificate",
    );
    lab.sh(&restore(
        &postgres,
        "wrong.test",
        "sslmode=verify-ca&sslrootcert=ca.pem",
    ));
    lab.sh(&restore(&postgres, "db.test", "sslrootcert=ca.pem"));
    lab.sh(&format!(
        "export SSL_CERT_FILE=ca.pem; {}",
        restore(&postgres, "db.test", "sslrootcert=system")
    ));

    lab.sh(&format!(
        "psql {} -c 'DROP SCHEMA public CASCADE; CREATE SCHEMA public'",
        postgres.url
    ));
    configure("echo 'hostssl all all all cert' > postgres/data/pg_hba.conf");
    lab.refuses(
        &restore(&postgres, "db.test", "sslrootcert=ca.pem"),
        "client certificate",
    );
    lab.sh(&restore(
        &postgres,
        "db.test",
        "sslrootcert=ca.pem&sslcert=client.pem&sslkey=client.key",
    ));
}
