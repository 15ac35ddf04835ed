package frameworks_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/stretchr/testify/assert"
)

// adaptToGin turns net/http middleware into gin middleware. gin.WrapH does not:
// it never aborts the chain, so the handler would run for a rejected request.
func adaptToGin(limit func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		isAdmitted := false
		limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			isAdmitted = true
			c.Next()
		})).ServeHTTP(c.Writer, c.Request)
		if !isAdmitted {
			c.Abort()
		}
	}
}

func Example_gin() {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(adaptToGin(newLimit(nil)))
	router.GET("/", func(c *gin.Context) { c.String(http.StatusOK, "hello\n") })

	for range 2 {
		w := httptest.NewRecorder()
		router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Print(w.Code, " ", w.Header().Get("RateLimit-Policy"), " ", w.Body)
	}
	// Output:
	// 200 "default";q=1;w=3600 hello
	// 429 "default";q=1;w=3600 Too Many Requests
}

func TestGinRunsHandlerOnlyWhenAdmitted(t *testing.T) {
	countHandlerCalls := func(middleware gin.HandlerFunc) int {
		gin.SetMode(gin.ReleaseMode)
		router, callCount := gin.New(), 0
		router.GET("/", middleware, func(*gin.Context) { callCount++ })
		for range 5 {
			router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		}
		return callCount
	}
	assert.Equal(t, 1, countHandlerCalls(adaptToGin(newLimit(nil))))

	doNothing := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	assert.Equal(t, 5, countHandlerCalls(gin.WrapH(newLimit(nil)(doNothing))), "the reason for adaptToGin")
}
