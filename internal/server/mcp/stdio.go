package mcp

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// ServeStdio has one conversation, until stdin or ctx ends. It returns when the sandbox has been left.
func (s *Server) ServeStdio(ctx context.Context) error {
	// The SDK waits for calls to return, and nobody is left to hear from those under way.
	s.AddReceivingMiddleware(func(next sdk.MethodHandler) sdk.MethodHandler {
		return func(call context.Context, method string, r sdk.Request) (sdk.Result, error) {
			call, cancel := context.WithCancel(call)
			defer cancel()
			defer context.AfterFunc(ctx, cancel)()
			return next(call, method, r)
		}
	})
	in, feed := io.Pipe() // a read of stdin itself can't be interrupted
	go func() {
		_, err := io.Copy(feed, os.Stdin)
		feed.CloseWithError(err)
	}()
	err := s.Run(ctx, &sdk.IOTransport{Reader: in, Writer: os.Stdout})
	s.left.Wait()
	if ctx.Err() != nil || errors.Is(err, io.EOF) || errors.Is(err, syscall.EPIPE) {
		return nil //nolint:nilerr // that is how a conversation ends
	}
	return err
}
