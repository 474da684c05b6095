package otlp

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	collectorpb "go.opentelemetry.io/proto/slim/otlp/collector/logs/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
)

const (
	// maxAnswer is what the specification recommends.
	maxAnswer = 4 << 20
	// maxRetryAfter keeps one bad answer from ending an export for good, and in silence.
	maxRetryAfter = time.Hour
)

type encoding struct {
	mediaType string
	marshal   func(proto.Message) ([]byte, error)
	unmarshal func([]byte, proto.Message) error
}

var (
	protobufEncoding = encoding{"application/x-protobuf", proto.Marshal, proto.Unmarshal}
	// OTLP's JSON also differs from protobuf's in trace and span ids, of which there are none here.
	jsonEncoding = encoding{"application/json", protojson.MarshalOptions{UseEnumNumbers: true}.Marshal, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal}
)

// A client makes single requests to one collector.
type client struct {
	url      *url.URL
	header   http.Header
	encoding encoding
	gzip     bool
	http     *http.Client
}

// A failure is a request that the collector did not accept. Its text is safe to print.
type failure struct {
	message, remedy string
	status          int
	transient       bool
	retryAfter      time.Duration
}

func (f *failure) Error() string { return f.message }

// name leaves out the URL's path and query, which may hold a credential.
func (c *client) name() string { return "the collector at " + c.url.Scheme + "://" + c.url.Host }

func (c *client) encode(request proto.Message) ([]byte, error) {
	body, err := c.encoding.marshal(request)
	if err != nil || !c.gzip {
		return body, err
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(body)
	err = errors.Join(err, w.Close())
	return packed.Bytes(), err
}

func (c *client) post(ctx context.Context, body []byte) (*collectorpb.ExportLogsPartialSuccess, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, c.unreachable(err)
	}
	request.Header = c.header
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswer+1))
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	if response.StatusCode/100 != 2 {
		return nil, c.refusal(response, mediaType, answer)
	} else if err != nil {
		return nil, c.unreachable(err)
	}
	// Some back ends answer protobuf with JSON, or with nothing. Anything else, such
	// as a page that asks for a login, is no sign that the events arrived.
	var result collectorpb.ExportLogsServiceResponse
	for _, e := range []encoding{protobufEncoding, jsonEncoding} {
		if len(answer) == 0 || len(answer) <= maxAnswer && mediaType == e.mediaType && e.unmarshal(answer, &result) == nil && !isComplaint(answer) {
			return result.GetPartialSuccess(), nil
		}
	}
	return nil, &failure{message: fmt.Sprintf("%s gave an answer that isn't OTLP (%s)", c.name(), quote(mediaType)), remedy: checkEndpoint}
}

// isComplaint knows a JSON API's way to fail with 200. Other unknown fields must be passed over, as OTLP may grow.
func isComplaint(answer []byte) bool {
	var fields struct{ Error, Errors any }
	_ = json.Unmarshal(answer, &fields) // protobuf has neither
	return slices.ContainsFunc([]any{fields.Error, fields.Errors}, func(v any) bool {
		return !slices.Contains([]string{"<nil>", "", "false", "0", "[]"}, fmt.Sprint(v))
	})
}

const checkEndpoint = "Check the endpoint: OTLP/HTTP is usually on port 4318."

func (c *client) unreachable(err error) *failure {
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err // without the URL
	}
	f := &failure{message: fmt.Sprintf("%s can't be reached: %s", c.name(), quote(err.Error())), remedy: checkEndpoint, transient: true}
	var op *net.OpError
	switch {
	case errors.As(err, new(*tls.CertificateVerificationError)):
		f.transient, f.remedy = false, "If it has a private CA, name its file in "+prefix+"CERTIFICATE."
	case errors.As(err, &op) && op.Op == "remote error": // a TLS alert
		f.remedy = "If it asks for a certificate, set " + prefix + "CLIENT_CERTIFICATE and " + prefix + "CLIENT_KEY."
	case errors.Is(err, http.ErrSchemeMismatch):
		f.transient = false
	}
	return f
}

func (c *client) refusal(response *http.Response, mediaType string, answer []byte) *failure {
	status := response.StatusCode
	f := &failure{status: status, message: strings.TrimSpace(fmt.Sprintf("%s answered %d %s", c.name(), status, http.StatusText(status)))}
	// A google.rpc.Status has its message where this type has, and this one is linked already.
	var detail collectorpb.ExportLogsPartialSuccess
	if mediaType == protobufEncoding.mediaType && proto.Unmarshal(answer, &detail) == nil {
		answer = []byte(detail.GetErrorMessage())
	}
	if text := strings.TrimSpace(string(answer)); text != "" && mediaType != "text/html" {
		f.message += ": " + quote(text)
	}
	switch status {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		f.transient, f.retryAfter = true, retryAfter(response.Header.Get("Retry-After"), time.Now())
	case http.StatusUnauthorized, http.StatusForbidden:
		f.remedy = "Check the credential in " + prefix + "HEADERS."
	case http.StatusNotFound, http.StatusMethodNotAllowed:
		f.remedy = "Check the endpoint: /v1/logs is added to it, unless it comes from " + prefix + "LOGS_ENDPOINT."
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		f.remedy = "If it will never take these events, leave out --details and --content, or pass over them with --since."
	}
	if status/100 == 3 {
		f.remedy = "Redirects are not followed, as the headers would go along. Give the final URL."
	}
	return f
}

func retryAfter(value string, now time.Time) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if when, err := http.ParseTime(value); err == nil {
		return min(max(when.Sub(now), 0), maxRetryAfter)
	}
	return 0
}

// quote makes a collector's words short and safe to print.
func quote(text string) string { return termsafe.Line(fmt.Sprintf("%.300s", text)) }
