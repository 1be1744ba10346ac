package kube

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"weave-cni/internal/api/crd"
)

const (
	// nodeClaim is where the API server says which node a pod's token belongs to, since Kubernetes 1.30.
	nodeClaim = "authentication.kubernetes.io/node-name"
	// adviceTimeout keeps a slow API from holding up the doctor.
	adviceTimeout = 2 * time.Second
)

// CouldTakeAdmissionPolicy reports whether the cluster could hold this agent to its own node, and is seen not to.
// It changes nothing, and needs no rights of its own.
func (c *Client) CouldTakeAdmissionPolicy(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, adviceTimeout)
	defer cancel()
	resources, _ := c.custom.Get().AbsPath("/apis/admissionregistration.k8s.io/v1").DoRaw(ctx)
	return strings.Contains(string(resources), `"validatingadmissionpolicies"`) && c.tokenNamesNode(ctx) && c.mayClaimForAnother(ctx)
}

func (c *Client) tokenNamesNode(ctx context.Context) bool {
	answer, _ := c.custom.Post().AbsPath("/apis/authentication.k8s.io/v1/selfsubjectreviews").
		Body([]byte(`{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`)).DoRaw(ctx)
	var review struct {
		Status struct {
			UserInfo struct{ Extra map[string][]string }
		}
	}
	return json.Unmarshal(answer, &review) == nil && len(review.Status.UserInfo.Extra[nodeClaim]) > 0
}

// mayClaimForAnother makes a dry run, for a name that no Node can have.
func (c *Client) mayClaimForAnother(ctx context.Context) bool {
	claim := &crd.AddressBlock{ObjectMeta: metav1.ObjectMeta{Name: "dry-run"}, Spec: crd.AddressBlockSpec{Node: "another node"}}
	err := c.custom.Post().Resource(crd.AddressBlocks).Param("dryRun", metav1.DryRunAll).Body(claim).Do(ctx).Error()
	return err == nil || apierrors.IsAlreadyExists(err)
}
