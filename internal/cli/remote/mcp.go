package remote

import (
	"context"
	"errors"
	"io"
	"os/signal"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/berm-sandbox/berm/internal/api/client"
)

// MCP is `berm mcp --server`. An empty url is the default server's.
func (find HostFinder) MCP(cmd *cobra.Command, url string) error {
	c, err := (&server{find: find, url: url}).dial(Agent)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	return relayMCP(ctx, c)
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
			// A call's request may last until its answer, and mustn't hold up its own cancellation.
			// But nothing may overtake the one that opens the session.
			if request, ok := message.(*jsonrpc.Request); ok && request.IsCall() && request.Method != "initialize" && to == far {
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
