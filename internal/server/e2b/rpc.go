package e2b

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/server/fleet"
	"github.com/berm-sandbox/berm/internal/server/middleware"
)

// maxMessage bounds an RPC's message, and some code. Input grows by a third in base 64.
const maxMessage = 16 << 20

var rpcOptions = connect.WithHandlerOptions(connect.WithCodec(api.Codec("json")), connect.WithCodec(api.Codec("json; charset=utf-8")),
	connect.WithReadMaxBytes(maxMessage), connect.WithCompressMinBytes(math.MaxInt32))

// A call is what an RPC's handler knows beside its message.
type call struct {
	context.Context
	instance *fleet.Instance
	header   http.Header
	gate     *middleware.Gate
}

// user is the account that Basic auth names, or "" for the sandbox's own.
func (c call) user() string {
	name, _, _ := (&http.Request{Header: c.header}).BasicAuth()
	return name
}

// keepalive is how long a stream may be silent.
func (c call) keepalive() time.Duration {
	n, err := strconv.ParseUint(c.header.Get("Keepalive-Ping-Interval"), 10, 16)
	if err != nil || n == 0 {
		n = 50
	}
	return time.Duration(n) * time.Second
}

var codes = map[int]connect.Code{
	http.StatusBadRequest: connect.CodeInvalidArgument, http.StatusUnauthorized: connect.CodeUnauthenticated,
	http.StatusForbidden: connect.CodePermissionDenied, http.StatusNotFound: connect.CodeNotFound,
	http.StatusRequestTimeout: connect.CodeDeadlineExceeded, http.StatusConflict: connect.CodeAlreadyExists,
	http.StatusTooManyRequests: connect.CodeResourceExhausted, http.StatusInsufficientStorage: connect.CodeFailedPrecondition,
	499: connect.CodeCanceled,
}

func (c call) fail(err error) error {
	switch {
	case err == nil:
		return nil
	case c.instance.Gone() != nil:
		return connect.NewError(connect.CodeUnavailable, errors.New(c.message(c.instance.Gone())))
	case errors.As(err, new(*connect.Error)):
		return err
	}
	return connect.NewError(cmp.Or(codes[middleware.Status(err)], connect.CodeInternal), errors.New(c.message(err)))
}

func (c call) message(err error) string { return c.gate.Message(err, "sandbox", c.instance.ID()) }

// handleRPC tells a client of the binary encoding why not. It may as well be told before it sends much.
func (a *API) handleRPC(procedure string, h http.Handler) {
	a.envd.HandleFunc("POST "+procedure, func(w http.ResponseWriter, r *http.Request) {
		switch kind := r.Header.Get("Content-Type"); {
		case !strings.Contains(kind, "json"):
			a.Fail(w, r, middleware.Refusal{Status: http.StatusUnsupportedMediaType, Message: "berm takes Connect's JSON encoding, which is what E2B's SDKs send"})
		case r.ContentLength > maxMessage+5 && !strings.HasSuffix(procedure, "/StreamInput"):
			a.Fail(w, r, middleware.TooLarge(maxMessage))
		default:
			h.ServeHTTP(w, r)
		}
	})
}

func unary[In, Out any](a *API, procedure string, do func(call, *In) (Out, error)) {
	a.handleRPC(procedure, connect.NewUnaryHandler(procedure, func(ctx context.Context, r *connect.Request[In]) (*connect.Response[Out], error) {
		c := call{ctx, instanceOf(ctx), r.Header(), a.Gate}
		out, err := do(c, r.Msg)
		if err != nil {
			return nil, c.fail(err)
		}
		return connect.NewResponse(&out), nil
	}, rpcOptions))
}

func stream[In, Out any](a *API, procedure string, do func(call, *In, func(*Out) error) error) {
	a.handleRPC(procedure, connect.NewServerStreamHandler(procedure, func(ctx context.Context, r *connect.Request[In], s *connect.ServerStream[Out]) error {
		c := call{ctx, instanceOf(ctx), r.Header(), a.Gate}
		return c.fail(do(c, r.Msg, s.Send))
	}, rpcOptions))
}
