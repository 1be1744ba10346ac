// Package wireguard is the driver of encrypted paths. It keeps one WireGuard device, the kernel's or else wireguard-go's,
// with an entry for each peer.
package wireguard

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"weave-cni/internal/agent/cluster"
	"weave-cni/internal/node"
	"weave-cni/netutil"
)

// The kinds of link that the device can be.
const (
	KernelKind    = "wireguard"
	UserspaceKind = "tuntap"
)

// Config is this node's end.
type Config struct {
	PrivateKey cluster.Key
	Port       uint16
	MTU        int
	Gateways   []netip.Prefix
}

// A Driver is not safe for concurrent use.
type Driver struct {
	host      *node.Node
	client    *wgctrl.Client
	userspace *userspace // nil with the kernel's WireGuard
	index     int        // of the link that the rest is about
	have      *device    // nil if it must be read
}

// NewDriver returns a driver, and does not touch the kernel.
func NewDriver(host *node.Node) *Driver { return &Driver{host: host} }

// IsUserspace reports whether the agent itself carries the packets.
func (d *Driver) IsUserspace() bool { return d.userspace != nil }

// EnsureDevice creates or repairs the device, and returns its index. It keeps one that exists, of either kind.
func (d *Driver) EnsureDevice(c Config) (int, error) {
	link, err := d.ensureLink()
	if err != nil {
		return 0, err
	}
	if link.Index != d.index || (d.userspace != nil && !d.userspace.isRunning()) {
		if err := d.attach(link, c.MTU); err != nil {
			return link.Index, err
		}
	}
	err = errors.Join(
		d.host.EnsureMTU(link, c.MTU), d.host.EnsureSourceAddresses(link, c.Gateways),
		d.host.EnsureSysctl(node.LinkForwarding(link.Name), "1"),
		d.host.EnsureSysctl("ipv4/conf/"+link.Name+"/send_redirects", "0"), // a relay sends packets back the way that they came
	)
	listenErr := d.ensureIdentity(c)
	if listenErr == nil && !link.Up {
		listenErr = errors.Join(d.host.SuppressLinkLocal(link), d.host.SetUp(link))
	}
	if listenErr == nil && d.userspace != nil {
		listenErr = d.userspace.device.Up() // it would come up by itself, and tell nobody if it could not
	}
	if errors.Is(listenErr, unix.EADDRINUSE) {
		listenErr = fmt.Errorf("%w; something else holds UDP %d: find it with ss -ulpn, and stop it or set WEAVE_PORT", listenErr, c.Port)
	}
	return link.Index, errors.Join(err, listenErr)
}

func (d *Driver) ensureLink() (netutil.Link, error) {
	link, err := d.host.Link(node.EncryptedTunnel)
	switch {
	case errors.Is(err, netutil.ErrNoLink):
	case err != nil || link.Kind == KernelKind || link.Kind == UserspaceKind:
		return link, err
	default:
		if err := d.host.DeleteLink(link); err != nil {
			return link, err
		}
	}
	d.detach()
	err = netlink.LinkAdd(&netlink.Wireguard{LinkAttrs: netlink.LinkAttrs{Name: node.EncryptedTunnel}})
	if errors.Is(err, unix.EOPNOTSUPP) {
		err = addTUN()
	}
	if err != nil {
		return link, fmt.Errorf("create %s, which needs the kernel module wireguard, or else /dev/net/tun: %w", node.EncryptedTunnel, err)
	}
	return d.host.Link(node.EncryptedTunnel)
}

func (d *Driver) attach(link netutil.Link, mtu int) (err error) {
	d.detach()
	if link.Kind == UserspaceKind {
		if d.userspace, err = startUserspace(mtu); err != nil {
			return err
		}
	}
	// Only now has the kernel loaded the module, whose netlink family the client looks up.
	if d.client, err = wgctrl.New(); err != nil {
		return fmt.Errorf("connect to WireGuard: %w", err)
	}
	d.index = link.Index
	return nil
}

func (d *Driver) detach() {
	if d.userspace != nil {
		d.userspace.stop()
	}
	if d.client != nil {
		_ = d.client.Close()
	}
	*d = Driver{host: d.host}
}

func (d *Driver) ensureIdentity(c Config) error {
	if d.have == nil {
		if _, err := d.Read(); err != nil {
			return err
		}
	}
	private := wgtypes.Key(c.PrivateKey)
	change := wgtypes.Config{ListenPort: new(int(c.Port))}
	// The kernel takes our key for a new one each time, since it has clamped its copy, and then ends every session.
	if d.have.publicKey != private.PublicKey() {
		change.PrivateKey = &private
	} else if d.have.port == int(c.Port) {
		return nil
	}
	if err := d.configure(change); err != nil {
		return err
	}
	d.have.publicKey, d.have.port = private.PublicKey(), int(c.Port)
	return nil
}

// Remove takes the device away in steps, and reports whether it has gone. The kernel takes milliseconds for each peer,
// and while it deletes a link no pod can start.
func (d *Driver) Remove() (gone bool, err error) {
	link, err := d.host.Link(node.EncryptedTunnel)
	if errors.Is(err, netutil.ErrNoLink) {
		d.detach()
		return true, nil
	} else if err != nil {
		return false, err
	}
	if link.Kind == KernelKind {
		if link.Index != d.index {
			err = d.attach(link, link.MTU)
		}
		if err == nil && d.have == nil {
			_, err = d.Read()
		}
		if err != nil {
			return false, err
		}
		if len(d.have.peers) > peersPerRequest {
			return false, d.RemovePeers(nil)
		}
	}
	d.detach()
	return true, d.host.DeleteLink(link)
}
