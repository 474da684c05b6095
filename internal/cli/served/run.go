package served

import (
	"context"
	"errors"
	"io"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/berm-sandbox/berm/internal/api"
	"github.com/berm-sandbox/berm/internal/cli"
	"github.com/berm-sandbox/berm/internal/client"
	"github.com/berm-sandbox/berm/internal/policy"
	"github.com/berm-sandbox/berm/internal/sandbox"
	"github.com/berm-sandbox/berm/internal/tenant"
)

// startOnServer is for `berm run --server`.
func startOnServer(ctx context.Context, url string, wish cli.Wish) (*cli.Place, error) {
	r := remote{url: url}
	c, err := r.dial(tenant.Agent)
	if err != nil {
		return nil, err
	}
	s, err := c.Create(ctx, r.home, api.Create{Template: wish.Image, Timeout: policy.Duration(client.Lease), Limits: wish.Limits,
		Allow: wish.Allow, Offline: wish.Allow == nil, User: wish.User})
	if err != nil {
		return nil, err
	}
	go s.KeepAlive()
	return &cli.Place{Copier: s.Copier, HostImage: s.Image == policy.HostImage, Close: s.Close,
		Start: func(ctx context.Context, c sandbox.Command) (sandbox.Running, error) { return s.Start(ctx, c) }}, nil
}

// relayMCP passes a conversation on stdio to a server.
func relayMCP(ctx context.Context, c *client.Client) error {
	endpoint, web := c.MCP()
	near, err := (&sdk.StdioTransport{}).Connect(ctx)
	if err != nil {
		return err
	}
	far, err := (&sdk.StreamableClientTransport{Endpoint: endpoint, HTTPClient: web, DisableStandaloneSSE: true}).Connect(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	defer far.Close() // which ends the conversation there
	ended := make(chan error, 1)
	end := func(err error) {
		select {
		case ended <- err:
		default:
		}
	}
	pass := func(to, from sdk.Connection) {
		for {
			message, err := from.Read(ctx)
			if err != nil {
				end(err)
				return
			}
			// A call's request may last until its answer, and mustn't hold up its own cancellation. Nothing may overtake the first.
			if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() && to == far && request.Method != "initialize" {
				go func() {
					if err := to.Write(ctx, message); err != nil {
						end(err)
					}
				}()
			} else if err := to.Write(ctx, message); err != nil {
				end(err)
				return
			}
		}
	}
	go pass(far, near)
	go pass(near, far)
	if err = <-ended; errors.Is(err, io.EOF) || ctx.Err() != nil {
		return nil // that is how a conversation ends
	}
	return err
}
