package plugin

import (
	"io"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

const (
	maxNameLength    = 255 // of a network or a container
	maxIfNameLength  = 15
	maxNetnsLength   = 4096
	validNameMessage = "must start with a letter or digit, and hold only those and _ . -"
)

// A call is one invocation by a runtime.
type call struct {
	command    string
	pluginDir  string
	getenv     func(string) string
	stdin      []byte
	stdout     io.Writer
	document   object
	cniVersion string
	network    string // abbreviated if it is very long, as in an attachment
	attachment ipam.Attachment
	netns      string
	node       *node.Node
}

func (c *call) withNode(handler func(*call) error) (err error) {
	if c.node, err = node.Open(); err != nil {
		return err
	}
	defer c.node.Close()
	return handler(c)
}

func (c *call) readEnvironment() error {
	if c.command == "GC" || c.command == "STATUS" {
		return nil
	}
	id, ifName := c.getenv("CNI_CONTAINERID"), c.getenv("CNI_IFNAME")
	c.netns = c.getenv("CNI_NETNS")
	switch {
	case id == "":
		return badVariable("CNI_CONTAINERID is not set")
	case !validName(id):
		return badVariable("CNI_CONTAINERID %.64q %s", id, validNameMessage)
	case ifName == "":
		return badVariable("CNI_IFNAME is not set")
	case c.command == "DEL": // skip the checks below: DEL must succeed after an ADD that failed them
	case len(id) > maxNameLength:
		return badVariable("CNI_CONTAINERID %.64q... is longer than the limit of %d characters", id, maxNameLength)
	case !validIfName(ifName):
		return badVariable("CNI_IFNAME %.64q is not an interface name: use up to %d printable ASCII characters, without space / : %%",
			ifName, maxIfNameLength)
	case c.netns == "":
		return badVariable("CNI_NETNS is not set")
	case len(c.netns) > maxNetnsLength:
		return badVariable("CNI_NETNS %.64q... is longer than the limit of %d characters", c.netns, maxNetnsLength)
	}
	c.attachment = node.Identify(c.network, id, ifName)
	return nil
}

func badVariable(format string, args ...any) error {
	return errorf(types.ErrInvalidEnvironmentVariables, format, args...)
}

// validName is the specification's rule for network names and container IDs.
func validName(name string) bool {
	alphanumeric := func(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' }
	return name != "" && alphanumeric(rune(name[0])) &&
		!strings.ContainsFunc(name, func(r rune) bool { return !alphanumeric(r) && r != '_' && r != '.' && r != '-' })
}

func validIfName(name string) bool {
	switch name {
	case "", ".", "..", "all", "default": // the kernel reserves these names
		return false
	}
	// The kernel accepts "%", but would expand "%d" to a number.
	return len(name) <= maxIfNameLength &&
		!strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || r == '/' || r == ':' || r == '%' })
}

// openSandbox opens the container's namespace, and refuses the host's own.
func (c *call) openSandbox() (*netutil.Namespace, error) {
	sandbox, err := c.node.Open(c.netns)
	if err != nil {
		return nil, errorf(types.ErrInvalidNetNS, "CNI_NETNS %q: %w; it must name the container's network namespace", c.netns, err)
	}
	if sandbox.ID() == c.node.ID() {
		sandbox.Close()
		return nil, errorf(types.ErrInvalidNetNS, "CNI_NETNS %q: %w; pass the container's", c.netns, errHostNamespace)
	}
	return sandbox, nil
}
