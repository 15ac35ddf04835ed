//go:build mutants

package httplimit_test

import (
	"testing"

	"github.com/weir/weir/internal/mutation"
)

func TestMutantsOfHTTPAdapterAreDetected(t *testing.T) {
	mutation.Verify(t, []mutation.Mutant{{
		Name: "an ended request fails open",
		File: "middleware.go",
		From: " && !isCausedByRequest(r.Context(), err)",
		To:   "",
		Run:  "TestFailOpen",
	}, {
		Name: "a half-close cancels the remote decision",
		File: "decide.go",
		From: "r.ProtoMajor == 1 &&",
		To:   "false &&",
		Run:  "TestFailOpenLimitsHalfClosedClients",
	}, {
		Name: "the read deadline runs in the queue",
		File: "queued.go",
		From: "server.ReadTimeout > 0 &&",
		To:   "false &&",
		Run:  "TestSmoothQueueTimeIsExcluded",
	}, {
		Name: "the write deadline runs in the queue",
		File: "queued.go",
		From: "server.WriteTimeout <= 0",
		To:   "true",
		Run:  "TestSmoothQueueTimeIsExcluded",
	}, {
		Name: "an escaped quote ends a string",
		File: "forwarding.go",
		From: ` || i > 0 && list[i-1] == '\\'`,
		To:   "",
		Run:  "TestNewClientIPReadsOnly",
	}, {
		Name: "a pause does not interrupt waiters",
		File: "pause.go",
		From: "element = element.Next() {\n\t\tinterruptWaiter(element)",
		To:   "element = element.Next() {",
		Run:  "TestTransportHoldsQueuedRequests",
	}})
}
