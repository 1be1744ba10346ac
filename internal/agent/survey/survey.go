// Package survey looks at a node for kubectl weave install, from a pod that has the host's network and files. It changes nothing.
package survey

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/config"
	"weave-cni/internal/agent/features"
	"weave-cni/internal/api"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/install"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node"
	"weave-cni/netutil"
	"weave-cni/plugin"
)

// Take surveys the node for an install.
func Take(plan api.SurveyPlan) (s api.Survey, err error) {
	c, err := config.Load(os.Environ())
	if err != nil {
		s.Refusal = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	s.Notes = c.Notes
	host, err := node.Open()
	if err != nil {
		return s, err
	}
	defer host.Close()
	if runtimes := inventory.FindRuntimes(host.ID()); len(runtimes) > 0 && runtimes[0].ConfigErr == nil {
		r := runtimes[0]
		s.Runtime, s.ConfDir = r.Name, preferName(r, r.ConfDir, plan.ConfDir)
		for _, dir := range r.BinDirs {
			s.BinDirs = append(s.BinDirs, preferName(r, dir, plan.BinDir))
		}
		configs, _ := cniconf.Load(hostexec.Dir() + r.ConfDir) // the doctor reports a directory that cannot be read
		s.OtherNetwork = strings.TrimPrefix(preferredToOurs(configs), hostexec.Dir())
	}
	mounts, err := os.ReadFile(hostexec.Dir() + "/proc/1/mountinfo")
	if err != nil {
		return s, fmt.Errorf("read the host's mounts: %w", err)
	}
	s.SharedRoot, s.HasIPTables, s.ProxyMode = isRootShared(string(mounts)), hostHas("iptables"), proxyMode()
	kernel := features.Detect(host)
	s.SupportsIPVS = kernel.Origin
	if plan.From != "" { // the old network's configuration and routes are then no obstacles
		s.Old, s.OtherNetwork = new(surveyOld(host, plan.From, kernel)), otherThan(plan.From, s.OtherNetwork)
		plan.Ranges = slices.DeleteFunc(plan.Ranges, s.Old.Range.Overlaps)
	}
	s.Overlaps, err = overlappingRoutes(host, plan.Ranges)
	return s, err
}

// preferName returns planned if the runtime finds its own directory there.
func preferName(r inventory.Runtime, dir, planned string) string {
	own, _ := r.Stat(dir) // a directory that is missing is the same as none
	other, _ := r.Stat(planned)
	if os.SameFile(own, other) {
		return planned
	}
	return dir
}

// preferredToOurs returns the path of the configuration that the runtime would use in place of ours, or "".
func preferredToOurs(configs []cniconf.Config) string {
	for _, c := range configs {
		if slices.Contains(c.Types(), plugin.NetName) || filepath.Base(c.Path) >= install.ConflistName {
			break
		}
		if !c.IsMultus() {
			return c.Path
		}
	}
	return ""
}

// isRootShared reads a mountinfo file, in which the last mount on a path is the one in force.
func isRootShared(mountinfo string) (shared bool) {
	for line := range strings.Lines(mountinfo) {
		options, _, _ := strings.Cut(line, " - ")
		if fields := strings.Fields(options); len(fields) > 4 && fields[4] == "/" {
			shared = strings.Contains(options, " shared:") || strings.Contains(options, " master:")
		}
	}
	return shared
}

// hostHas does not follow links, whose targets are paths of the host's.
func hostHas(program string) bool {
	return slices.ContainsFunc(filepath.SplitList(hostexec.SearchPath), func(dir string) bool {
		_, err := os.Lstat(hostexec.Dir() + dir + "/" + program)
		return err == nil
	})
}

func proxyMode() string {
	const longestMode = 32
	response, err := (&http.Client{Timeout: 2 * time.Second}).Get("http://127.0.0.1:10249/proxyMode")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	mode, err := io.ReadAll(io.LimitReader(response.Body, longestMode))
	if err != nil || response.StatusCode != http.StatusOK {
		return ""
	}
	return strings.TrimSpace(string(mode))
}

func overlappingRoutes(host *node.Node, ranges []netip.Prefix) (described []string, err error) {
	const maxNamed = 3
	routes, err := host.Routes(func(r netutil.Route) bool {
		return r.Table == unix.RT_TABLE_MAIN && !node.IsDefaultRoute(r) && r.Protocol != node.RouteProtocol &&
			slices.ContainsFunc(ranges, r.Dst.Overlaps)
	})
	for _, r := range routes {
		link, _ := host.LinkAt(r.Link) // a blackhole route has none
		if link.Name != node.ClusterBridge && len(described) < maxNamed {
			described = append(described, strings.TrimSuffix(fmt.Sprintf("%s on %s", r.Dst, link.Name), " on "))
		}
	}
	return described, err
}
