package serve

import (
	"context"
	"os"

	"github.com/berm-sandbox/berm/internal/base/termsafe"
	"github.com/berm-sandbox/berm/internal/cli/local"
	"github.com/berm-sandbox/berm/internal/host/build/dockerfile"
)

// buildDockerfile is for [local.Service.BuildDockerfile]. The steps' output passes through, as a command's does.
func buildDockerfile(ctx context.Context, d local.Dockerfile) (string, error) {
	log := termsafe.For(os.Stderr, false)
	defer log.Close()
	return dockerfile.Build(ctx, dockerfile.Request{Options: d.Options, File: d.File, Context: d.Context, Name: d.Name, Target: d.Target,
		Args: d.Args, NoCache: d.NoCache, Limits: d.Limits, Log: log})
}
