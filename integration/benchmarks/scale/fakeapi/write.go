//go:build e2e

package fakeapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// one answers a request about a single object. It checks no precondition, since there is only one agent.
func (s *Server) one(q request, r *resource, raw *http.Request) (*entry, error) {
	body, err := io.ReadAll(raw.Body)
	if err != nil {
		return nil, fmt.Errorf("read the request: %w", err)
	}
	old, patchType := s.get(r, q.NamespacedName), types.PatchType(raw.Header.Get("Content-Type"))
	switch {
	case q.verb == http.MethodPost:
		return s.create(q, r, body)
	case patchType == types.ApplyPatchType || (q.verb == http.MethodPut && old != nil):
		return s.replace(r, old, body)
	case old == nil:
		return nil, apierrors.NewNotFound(schema.GroupResource{Resource: q.resource}, q.Name)
	case q.verb == http.MethodGet:
		return old, nil
	case q.verb == http.MethodDelete:
		return s.write(r, r.decode(old), true), nil
	case patchType == types.StrategicMergePatchType && !r.isCustom():
		return s.patch(r, old, body)
	}
	return nil, fmt.Errorf("the fake API server has no %s of type %s", q.verb, patchType)
}

func (s *Server) create(q request, r *resource, body []byte) (*entry, error) {
	object, err := r.parse(body)
	if err != nil {
		return nil, err
	}
	q.Name = cmp.Or(object.GetName(), object.GetGenerateName()+rand.String(8))
	if s.get(r, q.NamespacedName) != nil {
		return nil, apierrors.NewAlreadyExists(schema.GroupResource{Resource: q.resource}, q.Name)
	}
	object.SetName(q.Name)
	object.SetNamespace(q.Namespace)
	return s.write(r, object, false), nil
}

// replace also stands for a server-side apply by the object's only manager.
func (s *Server) replace(r *resource, old *entry, body []byte) (*entry, error) {
	object, err := r.parse(body)
	if err != nil {
		return nil, err
	}
	if old != nil {
		keepIdentity(object, r.decode(old))
	}
	return s.write(r, object, false), nil
}

func keepIdentity(object, old metav1.Object) {
	object.SetUID(old.GetUID())
	object.SetCreationTimestamp(old.GetCreationTimestamp())
}

func (s *Server) patch(r *resource, old *entry, body []byte) (*entry, error) {
	patched, err := strategicpatch.StrategicMergePatch(must(json.Marshal(r.decode(old))), body, r.newObject())
	if err != nil {
		return nil, fmt.Errorf("patch %s: %w", old.Name, err)
	}
	return s.replace(r, old, patched)
}
