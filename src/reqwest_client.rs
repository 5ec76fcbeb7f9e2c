//! A reqwest client whose requests are recorded in an attempt.

use std::cell::RefCell;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use http_body::{Body as HttpBody, Frame, SizeHint};
use reqwest::{Body, Request, Response, ResponseBuilderExt as _, Url, redirect};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error, Middleware, Next};

use crate::engine::{Attempt, HttpRecorder, HttpSend};
use crate::journal::tokio::blocking;
use crate::model::http::{HttpReply, HttpRequest};

/// A reqwest client for tools that declare [`Operation::http`](crate::Operation::http). Make one,
/// and share it. `docs/http.md` says what the journal concludes from its requests.
///
/// ```no_run
/// use action_journal::{Journal, Operation, ReqwestClient};
/// # async fn example(journal: Journal) -> Result<(), Box<dyn std::error::Error>> {
///
/// let client = ReqwestClient::new(reqwest::Client::builder(), Default::default())?;
/// let refund = Operation::new("refund:17", "refund", "ch_17")?.http([]);
/// let outcome = journal
///     .run_async(refund, move |attempt| async move {
///         let request = client.during(&attempt).post("https://api.stripe.com/v1/refunds");
///         let response = request.body("charge=ch_17").send().await?;
///         Ok(response.error_for_status()?.text().await?)
///     })
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ReqwestClient {
    client: reqwest::Client,
    outer: Vec<Arc<dyn Middleware>>,
}

tokio::task_local! {
    /// reqwest follows redirects below any middleware, and asks its policy from the sending task.
    static IN_FLIGHT: InFlight;
}

struct InFlight {
    recorder: HttpRecorder,
    method: String,
    redirects: RefCell<Vec<HttpReply>>,
}

impl ReqwestClient {
    /// Builds the client with the policy `redirects`, and without reqwest's own retries. Both replace
    /// those of `builder`, since the journal must see every send. To retry, add a middleware.
    ///
    /// # Errors
    ///
    /// If reqwest cannot build the client.
    pub fn new(
        builder: reqwest::ClientBuilder,
        redirects: redirect::Policy,
    ) -> reqwest::Result<Self> {
        let watched =
            redirect::Policy::custom(move |hop| match IN_FLIGHT.try_with(|send| send.note(&hop)) {
                Ok(Err(error)) => hop.error(error),
                Ok(Ok(())) | Err(_) => redirects.redirect(hop),
            });
        let client = builder.redirect(watched).retry(reqwest::retry::never()).build()?;
        Ok(Self { client, outer: Vec::new() })
    }

    /// Adds a middleware, such as one that retries. The journal records what it finally sends.
    #[must_use]
    pub fn with(mut self, middleware: impl Middleware) -> Self {
        self.outer.push(Arc::new(middleware));
        self
    }

    /// The client for one attempt, which any task can use. If the tool has not declared
    /// [`Operation::http`](crate::Operation::http), its requests go out as they are.
    pub fn during(&self, attempt: &Attempt) -> ClientWithMiddleware {
        let builder = ClientBuilder::new(self.client.clone());
        let builder = self.outer.iter().cloned().fold(builder, ClientBuilder::with_arc);
        attempt.http().cloned().map(Recorded).into_iter().fold(builder, ClientBuilder::with).build()
    }
}

impl InFlight {
    fn note(&self, hop: &redirect::Attempt<'_>) -> crate::Result<()> {
        let status = hop.status().as_u16();
        self.redirects.borrow_mut().push(HttpReply::Answered(status, Vec::new()));
        let keeps_method = status >= 307 || (status != 303 && self.method != "POST");
        let origin = hop.previous().first().map(Url::origin);
        if !keeps_method || origin == Some(hop.url().origin()) {
            return Ok(());
        }
        // The write goes on to another server, which may not honour its key. This sync blocks the
        // runtime, because a policy cannot await.
        let (method, url) = (&*self.method, hop.url().as_str());
        let onward = HttpRequest { method, url, headers: &[], body: None };
        self.recorder.begin_unattributed(&onward).map_or(Ok(()), |send| send.commit())
    }
}

struct Recorded(HttpRecorder);

#[async_trait::async_trait]
impl Middleware for Recorded {
    async fn handle(
        &self,
        mut request: Request,
        extensions: &mut http::Extensions,
        next: Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        let (method, headers) = (request.method().to_string(), pairs(request.headers()));
        let body = request.body().map_or(Some(&[][..]), Body::as_bytes);
        let described =
            HttpRequest { method: &method, url: request.url().as_str(), headers: &headers, body };
        let Some(mut send) = self.0.begin(&described).map_err(Error::middleware)? else {
            return next.run(request, extensions).await;
        };
        if let Some((name, value)) = send.header() {
            let name = HeaderName::try_from(name).map_err(Error::middleware)?;
            request
                .headers_mut()
                .insert(name, HeaderValue::try_from(value).map_err(Error::middleware)?);
        }
        if let Some(body) = send.body() {
            request.headers_mut().remove(CONTENT_LENGTH);
            *request.body_mut() = Some(body.to_vec().into());
        }
        if send.is_write() {
            send = blocking(|| send.commit().map(|()| send)).await.map_err(Error::middleware)?;
        }

        let in_flight =
            InFlight { recorder: self.0.clone(), method, redirects: RefCell::default() };
        let sending = async {
            let result = next.run(request, extensions).await;
            (result, IN_FLIGHT.with(|send| send.redirects.take()))
        };
        let (result, redirects) = IN_FLIGHT.scope(in_flight, sending).await;
        let reply = match &result {
            Ok(it) => HttpReply::Answered(it.status().as_u16(), pairs(it.headers())),
            Err(Error::Reqwest(it)) if it.is_connect() || it.is_builder() => HttpReply::NotSent,
            Err(_) => HttpReply::Lost,
        };
        if send.end(&redirects, &reply) {
            let recorder = self.0.clone();
            tokio::task::spawn_blocking(move || recorder.flush());
        }
        result.map(|response| watch(response, send))
    }
}

fn pairs(headers: &HeaderMap) -> Vec<(String, String)> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect()
}

/// Has `send` told if the body of the response is cut off.
fn watch(response: Response, send: HttpSend) -> Response {
    // A conversion drops the URL, unless an extension carries it.
    let with_url = http::Response::builder().url(response.url().clone()).body(());
    let (mut parts, body) = http::Response::<Body>::from(response).into_parts();
    parts.extensions.extend(with_url.map(|it| it.into_parts().0.extensions).unwrap_or_default());
    let body = Body::wrap(WatchedBody { body, send, is_unfinished: false });
    http::Response::from_parts(parts, body).into()
}

struct WatchedBody {
    body: Body,
    send: HttpSend,
    /// Whether a read is waiting. If the body is dropped then, the tool has timed out.
    is_unfinished: bool,
}

impl HttpBody for WatchedBody {
    type Data = <Body as HttpBody>::Data;
    type Error = reqwest::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Self::Data>>>> {
        self.is_unfinished = true;
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        self.is_unfinished = false;
        if matches!(frame, Some(Err(_))) {
            self.send.lose_answer();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for WatchedBody {
    fn drop(&mut self) {
        if self.is_unfinished {
            self.send.lose_answer();
        }
    }
}
