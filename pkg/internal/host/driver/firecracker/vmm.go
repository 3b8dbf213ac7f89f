package firecracker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	openapi "github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// dial connects to a socket of the VMM's. Going through a descriptor keeps the
// path short enough, and a link that the VMM put there from being followed.
func (j *jail) dial(ctx context.Context, name string) (net.Conn, error) {
	fd, err := unix.Open(j.path(name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	defer func() { _ = unix.Close(fd) }()
	return new(net.Dialer).DialContext(ctx, "unix", fmt.Sprint("/proc/self/fd/", fd))
}

// vmm is Firecracker's API, for the length of one operation.
type vmm struct {
	*sdk.Client
	http *http.Client
	log  *logrus.Entry
}

// connect returns the API. Every call runs under ctx, in place of the half
// second that the SDK allows, which a busy host can exceed.
func (j *jail) connect(ctx context.Context) *vmm {
	v := &vmm{log: logrus.NewEntry(&logrus.Logger{Out: io.Discard, Level: logrus.PanicLevel})}
	v.http = &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return j.dial(ctx, apiSocket) },
	}}
	transport := withContext{openapi.NewWithClient("localhost", "/", []string{"http"}, v.http), ctx}
	v.Client = sdk.NewClient("", v.log, false, sdk.WithOpsClient(operations.New(transport, strfmt.Default)))
	return v
}

func (v *vmm) close() { v.http.CloseIdleConnections() }

type withContext struct {
	runtime.ClientTransport
	ctx context.Context
}

func (p withContext) Submit(operation *runtime.ClientOperation) (any, error) {
	operation.Context = p.ctx
	return p.ClientTransport.Submit(operation)
}

// boot has the SDK configure and start a guest, in a VMM that already runs.
func (v *vmm) boot(ctx context.Context, config sdk.Config) error {
	config.DisableValidation = true // its paths are the jail's
	m, err := sdk.NewMachine(ctx, config, sdk.WithClient(v.Client), sdk.WithLogger(v.log))
	if err != nil {
		return err
	}
	m.Handlers = sdk.Handlers{FcInit: sdk.HandlerList{}.Append(
		sdk.CreateMachineHandler, sdk.CreateBootSourceHandler, sdk.AttachDrivesHandler,
		sdk.CreateNetworkInterfacesHandler, sdk.AddVsocksHandler,
	)}
	// Through this device a guest gives back the memory that it frees. Firecracker before v1.14 refuses it, and does without.
	_ = v.put(ctx, "/balloon", map[string]any{"amount_mib": 0, "deflate_on_oom": false, "free_page_reporting": true})
	return fault(m.Start(ctx))
}

// load resumes the snapshot in the jail, on another tap.
func (v *vmm) load(ctx context.Context, tap string) error {
	params := map[string]any{
		"snapshot_path": stateFile,
		"mem_backend":   map[string]string{"backend_type": "File", "backend_path": memoryFile},
		"resume_vm":     true,
	}
	if tap != "" {
		params["network_overrides"] = []map[string]string{{"iface_id": "1", "host_dev_name": tap}}
	}
	return v.put(ctx, "/snapshot/load", params)
}

// put makes a call with parameters that are newer than the SDK.
func (v *vmm) put(ctx context.Context, path string, params map[string]any) error {
	body, err := json.Marshal(params)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://localhost"+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	reply, err := v.http.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusNoContent {
		return nil
	}
	var problem models.Error
	_ = json.NewDecoder(io.LimitReader(reply.Body, 64<<10)).Decode(&problem) // without it, the status must do
	return fmt.Errorf("firecracker: %.500s", cmp.Or(problem.FaultMessage, reply.Status))
}

// fault takes Firecracker's own words out of an error of the SDK's.
func fault(err error) error {
	if err == nil {
		return nil
	}
	if _, message, ok := strings.Cut(err.Error(), "FaultMessage:"); ok {
		return fmt.Errorf("firecracker: %.500s", strings.TrimSuffix(message, "}"))
	}
	return err
}
