// Command weave-kube is the Kubernetes node agent. It is configured only by environment variables.
package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"syscall"

	"k8s.io/klog/v2"

	"weave-cni/internal/agent"
	"weave-cni/internal/agent/config"
	"weave-cni/internal/hostexec"
)

func main() {
	if err := run(); err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}

func run() error {
	// The image links iptables and the like to this binary. Called by such a name, it runs the host's program.
	if name := filepath.Base(os.Args[0]); slices.Contains(hostexec.Programs(), name) {
		return hostexec.Become(name, os.Args[1:])
	}
	if len(os.Args) > 1 {
		return runTask(os.Args[1], os.Args[2:])
	}
	c, err := config.Load(os.Environ())
	if err != nil {
		return err
	}
	for _, name := range config.PasswordVariables() { // iptables and the plugins would inherit it
		_ = os.Unsetenv(name)
	}
	if os.Getenv("GOGC")+os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(50)
		limitMemory()
	}
	klog.SetSlogLogger(slog.Default())
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	return agent.Run(ctx, c)
}
