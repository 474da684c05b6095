package client

import (
	"context"
	"net/http"

	"github.com/berm-sandbox/berm/internal/api"
)

// ConsoleLink returns one that signs a browser in, as the client's key, which must be an operator's.
func (c *Client) ConsoleLink(ctx context.Context) (link api.Link, err error) {
	err = c.call(ctx, http.MethodPost, api.Prefix+"/console/links", nil, &link)
	return link, err
}
