import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.nio.charset.StandardCharsets;

/** The routes of Quaycat's workload app. For Jetty 9 the imports are rewritten to javax. */
final class WorkloadServlet extends HttpServlet {
  private static final long serialVersionUID = 1L;
  private static final byte[] GREETING = "Hello, World!".getBytes(StandardCharsets.US_ASCII);

  @Override
  protected void service(HttpServletRequest request, HttpServletResponse response)
      throws IOException, ServletException {
    byte[] body;
    switch (request.getPathInfo()) {
      case "/hello" -> body = GREETING;
      case "/sleep" -> body = sleep(Long.parseLong(request.getParameter("ms")));
      case "/cpu" -> body = xorshift(Long.parseLong(request.getParameter("rounds")));
      case "/echo" -> body = echo(request);
      default -> {
        response.sendError(HttpServletResponse.SC_NOT_FOUND);
        return;
      }
    }
    response.setContentType("text/plain");
    response.setContentLength(body.length);
    response.getOutputStream().write(body);
  }

  private static byte[] sleep(long millis) throws ServletException {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new ServletException(interrupted);
    }
    return GREETING;
  }

  private static byte[] xorshift(long rounds) {
    long x = 1;
    for (long round = 0; round < rounds; round++) {
      x ^= x << 13;
      x ^= x >>> 7;
      x ^= x << 17;
    }
    return Long.toUnsignedString(x).getBytes(StandardCharsets.US_ASCII);
  }

  /** Reads into one array of the right size, which spares the copies of readAllBytes. */
  private static byte[] echo(HttpServletRequest request) throws IOException {
    byte[] body = new byte[request.getContentLength()];
    request.getInputStream().readNBytes(body, 0, body.length);
    return body;
  }
}
