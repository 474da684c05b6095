package gateway

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/berm-sandbox/berm/internal/proto/gatewayrpc"
)

const (
	maxTarget = 32 << 10
	// maxDiscarded is how much of a refused body is read.
	maxDiscarded = 256 << 20
)

// RoundTrip judges a request as it will be sent, after the proxy has taken out the
// headers that Connection names. It never fails: the sandbox gets a reply that says why.
func (s *session) RoundTrip(r *http.Request) (*http.Response, error) {
	// A context with no values has no trace, so no interim reply goes past unread.
	r = r.WithContext(valuelessContext{r.Context()})
	body, patient := r.Body, r.ProtoMajor > 1 || r.Header.Get("Expect") != ""
	if body != nil {
		r.Body = io.NopCloser(body) // the proxy closes it
	}
	reply, err := s.carry(r)
	if err == nil {
		return reply, nil
	}
	if body != nil && !patient { // many clients send all of a body before they read a reply
		_, _ = io.CopyN(io.Discard, body, maxDiscarded)
	}
	return failure(r, err), nil
}

func (s *session) carry(r *http.Request) (*http.Response, error) {
	if reason := s.address(r); reason != "" {
		return nil, s.refuseRequest(r, reason, "")
	}
	size := requestSize(r)
	if !s.upload.take(size) {
		return nil, s.refuseRequest(r, tooMuchUpload, "upload")
	}
	body := &meteredReader{Reader: r.Body, from: s.upload}
	if r.ContentLength < 0 {
		r.Body = io.NopCloser(body)
	}
	foreign := s.guard.findForeignCredential(r, func(name, value string) bool { return s.cookies.has(s.host, name, value) })
	answer, release, err := s.judge(r, foreign)
	defer release()
	var reply *http.Response
	if err == nil {
		reply, err = s.send(r, answer, foreign != "")
	} else {
		s.upload.give(size)
	}
	if err != nil && body.spent.Load() {
		err = s.refuseRequest(r, tooMuchUpload, "upload")
	}
	return reply, err
}

type valuelessContext struct{ context.Context }

func (valuelessContext) Value(any) any { return nil }

type readCloser struct {
	io.Reader
	io.Closer
}

// address points r at the flow's host, or says why it can't go there.
func (s *session) address(r *http.Request) (refusal string) {
	named := url.URL{Host: r.Host}
	port := strconv.Itoa(s.port)
	switch {
	case r.Host != "" && (!s.is(named.Hostname()) || named.Port() != "" && named.Port() != port):
		return fmt.Sprintf("its Host header is %.255q, which is not the host that was allowed", r.Host)
	case r.URL.Opaque != "" || len(r.URL.EscapedPath())+len(r.URL.RawQuery) > maxTarget || len(r.Method) > 64:
		return "its URL is malformed, or too long"
	}
	r.URL.Scheme, r.URL.Host, r.URL.User = "http", net.JoinHostPort(s.host, port), nil
	if s.secure {
		r.URL.Scheme = "https"
	}
	if r.Host = r.URL.Host; named.Port() == "" {
		r.Host = strings.TrimSuffix(r.Host, ":"+port)
	}
	// Any other upgrade, such as h2c, would carry further requests past the rules.
	if !isWebSocket(r) {
		r.Header.Del("Upgrade")
		r.Header.Del("Connection")
	}
	r.Header.Del("Expect")
	r.Trailer, r.Close = nil, false
	return ""
}

func isWebSocket(r *http.Request) bool {
	return strings.EqualFold(r.Header.Get("Upgrade"), "websocket")
}

// requestSize counts a body only if its length is known.
func requestSize(r *http.Request) int64 {
	n := len(r.Method) + len(r.URL.RequestURI()) + len(" HTTP/1.1\r\nHost: \r\n\r\n") + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			n += len(name) + len(": \r\n") + len(value)
		}
	}
	const beyondAnyLimit = 1 << 60
	return int64(n) + min(max(r.ContentLength, 0), beyondAnyLimit)
}

func (s *session) refuseRequest(r *http.Request, reason, limit string) denied {
	return denied{s.berm.refuse(gatewayrpc.Refused{Kind: "request", Protocol: s.scheme(), Host: s.host, Port: s.port,
		Method: r.Method, Path: r.URL.EscapedPath(), Reason: reason, Limit: limit})}
}

func (f *flow) scheme() string {
	if f.secure {
		return "https"
	}
	return "http"
}

// judge asks berm about r. release is for when r has been sent.
func (s *session) judge(r *http.Request, foreign string) (answer *gatewayrpc.Answer, release func(), err error) {
	release = func() {}
	target, _, _ := strings.Cut(r.URL.RequestURI(), "?")
	q := &gatewayrpc.Request{Flow: s.id, TLS: s.secure, Method: r.Method, Path: target, Query: clip(r.URL.RawQuery, 1024), Upgrade: isWebSocket(r),
		Override: override(r), Form: r.Body != nil && mayHaveFields(r.Header), Placeholders: placeholders(r), Foreign: clip(foreign, 256)}
	answer = s.berm.askUntil(r.Context(), gatewayrpc.Message{Request: q})
	if answer.Read {
		var body []byte
		if body, release, err = s.holdBody(r); err != nil {
			return nil, release, err
		}
		doc := readDocument(r.Header, r.URL.RawQuery, body)
		q.Read, q.Amounts = true, map[string]gatewayrpc.Amount{}
		for _, field := range answer.Fields {
			q.Amounts[field] = doc.amount(field)
		}
		if overridden(r.Header, body) {
			q.Override = "the field " + methodField + ", or a multipart body that can't be read,"
		}
		answer = s.berm.askUntil(r.Context(), gatewayrpc.Message{Request: q})
	}
	if answer.Denied != "" {
		return nil, release, denied{answer}
	}
	return answer, release, nil
}

// send carries out a request that berm has allowed and recorded.
func (s *session) send(r *http.Request, answer *gatewayrpc.Answer, foreign bool) (*http.Response, error) {
	if answer.Paid && r.Body == nil && (r.Method == "GET" || r.Method == "HEAD" || r.Method == "OPTIONS") {
		r.Body = io.NopCloser(strings.NewReader("")) // the transport may retry those, unless they have a body
	}
	if r.Body == nil && r.Header.Get("Content-Length") == "0" { // this is how the transport is made to say so
		r.Body, r.TransferEncoding = http.NoBody, []string{"identity"}
	}
	hide := s.swapIn(r, answer.Secrets)
	part := hide.askForReadable(r)
	for name, value := range answer.Headers {
		r.Header.Set(name, value)
	}
	reply, err := s.transport.RoundTrip(r)
	if err == nil {
		if err = s.screen(r, reply, hide, part); err != nil {
			reply.Body.Close()
		} else if s.guard != nil && !foreign { // a cookie that another account earned is that account's
			s.cookies.note(s.host, reply.Header)
		}
	}
	outcome := gatewayrpc.Response{N: answer.N}
	if err == nil {
		outcome.Status = reply.StatusCode
	} else if outcome.Error = clip(hide.text(err.Error()), 400); !errors.As(err, new(denied)) {
		if errors.As(err, new(x509.UnknownAuthorityError)) {
			outcome.Error += "; the policy's network.ca_file can add its root"
		}
		if r.Context().Err() == nil && !errors.Is(err, errSpent) {
			outcome.Unreachable = &s.id
		}
		err = errors.New(outcome.Error) // it may quote what the upstream sent
	}
	s.berm.report(outcome)
	return reply, err
}

// failure is the reply for a request that was denied, or could not be carried out.
func failure(r *http.Request, err error) *http.Response {
	status, name := http.StatusBadGateway, "Berm-Error"
	text := "berm allowed this request, but could not complete it: " + err.Error() + ".\n"
	if d, ok := errors.AsType[denied](err); ok {
		status, name, err = http.StatusForbidden, "Berm-Denied", d
		text = "berm, which runs this sandbox, denied the request: " + d.Denied + ".\n" +
			"It is the sandbox's policy, and not a fault of the host, so another spelling or client won't help.\n"
		if d.Remedy != "" {
			text += "Do without it, or tell the person who runs this task: " + d.Remedy + ".\n"
		}
	}
	return &http.Response{
		StatusCode: status, Request: r, ContentLength: int64(len(text)), Body: io.NopCloser(strings.NewReader(text)),
		Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}, "Content-Length": {strconv.Itoa(len(text))},
			name: {strings.Trim(strconv.QuoteToASCII(strings.ReplaceAll(err.Error(), `"`, "'")), `"`)}},
	}
}
