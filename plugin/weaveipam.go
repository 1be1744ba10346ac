package plugin

import (
	"errors"
	"strings"

	"weave-cni/ipam"
)

// The verbs of weave-ipam: the built-in allocator alone, for a plugin that makes its own links.

func ipamAdd(c *call) error {
	if err := c.refuseHost(); err != nil {
		return err
	}
	req, err := parseRequested(c.document, c.getenv("CNI_ARGS"), false)
	if err != nil {
		return err
	}
	refuseAllocatorKeys(c.document)
	b, err := c.configuredBuiltin(req)
	if err != nil {
		return err
	}
	alloc, err := b.acquire(ipam.Link{}, nil)
	if errors.Is(err, errGrantChanged) {
		return errors.Join(err, b.release())
	} else if err != nil {
		return err
	}
	return c.print(result{allocation: alloc}.inVersion(c.cniVersion))
}

// refuseHost fails if CNI_NETNS is the host's namespace. Like host-local, weave-ipam never enters it, and accepts any other value.
func (c *call) refuseHost() error {
	override := c.getenv("CNI_NETNS_OVERRIDE")
	sandbox, err := c.openSandbox()
	if err == nil {
		sandbox.Close()
	}
	if !errors.Is(err, errHostNamespace) || override == "1" || strings.EqualFold(override, "true") {
		return nil
	}
	return err
}

func (c *call) configuredBuiltin(req requested) (*builtin, error) {
	b, err := c.builtin("")
	if err == nil {
		err = b.configure(req)
	}
	return b, err
}

func ipamDel(c *call) error {
	b, err := c.builtin("")
	if err != nil {
		warn(err) // ADD refused this dataDir too, so there is nothing to free
		return nil
	}
	return b.release()
}

func ipamCheck(c *call) error {
	previous := parseResult(c.document.get("prevResult").object())
	b, err := c.builtin("")
	if err != nil {
		return err
	}
	return wrapCheckError(c, b.check(previous.addrs()))
}

func ipamGC(c *call) error {
	valid, err := parseValidAttachments(c.document, c.network)
	if err != nil {
		return err
	}
	b, err := c.builtin("")
	if err != nil {
		return err
	}
	return b.collectGarbage(valid)
}

func ipamStatus(c *call) error {
	refuseAllocatorKeys(c.document)
	b, err := c.configuredBuiltin(requested{})
	if err != nil {
		return err
	}
	return unavailable(b.ready())
}
