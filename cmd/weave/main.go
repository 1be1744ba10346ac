// Command weave is a CNI plugin if argv[0] is weave-net, weave-ipam or weave-portmap, and
// otherwise the operator's tool.
//
// The plugin lives for milliseconds, so the Go runtime need not watch for changes in CPU limits.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
//go:debug decoratemappings=0
package main

import (
	"os"
	"runtime"
	"strings"

	"weave-cni/internal/cli"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostport"
	"weave-cni/plugin"
)

// growStack grows the stack once, while it is nearly empty. Letting Go double it
// repeatedly under a deep call chain costs 3% of a CNI call. Pass false: the call
// then reserves the frame without touching its pages.
//
//go:noinline
func growStack(touch bool) {
	if touch {
		var frame [24 << 10]byte
		runtime.KeepAlive(&frame)
	}
}

func main() {
	growStack(false)
	switch name := os.Args[0]; {
	case strings.HasSuffix(name, plugin.NetName):
		os.Exit(plugin.RunNet())
	case strings.HasSuffix(name, plugin.IPAMName):
		os.Exit(plugin.RunIPAM())
	case strings.HasSuffix(name, cniconf.WeavePortmap):
		os.Exit(hostport.Run())
	}
	os.Exit(cli.Run(os.Args, os.Stdout, os.Stderr))
}
