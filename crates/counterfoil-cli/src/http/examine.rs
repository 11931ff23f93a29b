//! What `doctor` checks of `[http]`. It takes no port, since `run` may have it.

use counterfoil::doctor::Finding;
use secrecy::ExposeSecret;

use super::{Settings, Tokens};

/// 32 hexadecimal digits hold 128 bits.
const MIN_SECRET_CHARS: usize = 32;

impl Settings {
    pub(crate) fn examine(&self) -> Vec<Finding> {
        let wrong = |error: &dyn std::fmt::Display| {
            Finding::of_error("config", error, "correct it in the config")
        };
        let mut findings = vec![match super::address(self.listen.as_deref()) {
            Ok(address) if address.ip().is_loopback() => {
                Finding::ok("listen", format_args!("{address} is loopback"))
            }
            Ok(address) => Finding::warning(
                "listen",
                format_args!(
                    "{address} can be reached from other machines, and tokens cross the network unencrypted"
                ),
                "listen on 127.0.0.1, or let only a proxy with TLS reach the port",
            ),
            Err(error) => wrong(&error),
        }];
        findings.extend(Tokens::new(&self.tokens).err().map(|error| wrong(&error)));
        let short = self
            .tokens
            .iter()
            .filter(|token| token.secret.expose_secret().len() < MIN_SECRET_CHARS);
        findings.extend(short.map(|token| {
            Finding::warning(
                "tokens",
                format_args!("the secret of {:?} has under {MIN_SECRET_CHARS} characters, so it may be guessed", token.name),
                "make one with `openssl rand -hex 32`",
            )
        }));
        findings
    }
}
