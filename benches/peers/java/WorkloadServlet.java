import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectWriter;
import jakarta.servlet.MultipartConfigElement;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import jakarta.servlet.http.HttpSession;
import jakarta.servlet.http.Part;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;

/** The routes of Quaycat's workload app. For Jetty 9 the imports are rewritten to javax. */
final class WorkloadServlet extends HttpServlet {
  private static final long serialVersionUID = 1L;
  private static final byte[] GREETING = "Hello, World!".getBytes(StandardCharsets.US_ASCII);
  private static final byte[] PIECE = "x".repeat(8192).getBytes(StandardCharsets.US_ASCII);

  /** As in Quaycat, an upload of up to 1 MiB stays in memory. */
  static MultipartConfigElement uploads() {
    return new MultipartConfigElement(System.getProperty("java.io.tmpdir"), -1, -1, 1 << 20);
  }

  /** Jackson is loaded on first use, so that it adds nothing to the other rows' memory. */
  record Greeting(String message) {
    static final ObjectWriter WRITER = new ObjectMapper().writerFor(Greeting.class);
  }

  @Override
  protected void service(HttpServletRequest request, HttpServletResponse response)
      throws IOException, ServletException {
    byte[] body;
    String type = "text/plain";
    switch (request.getRequestURI()) {
      case "/bench/hello" -> body = GREETING;
      case "/bench/sleep" -> body = sleep(Long.parseLong(request.getParameter("ms")));
      case "/bench/cpu" -> body = xorshift(Long.parseLong(request.getParameter("rounds")));
      case "/bench/echo" -> body = echo(request);
      case "/bench/form" -> body = decimal(request.getParameterMap().size());
      case "/bench/upload" -> body = decimal(upload(request));
      case "/bench/session" -> body = decimal(count(request.getSession()));
      case "/bench/json" -> {
        type = "application/json";
        body = Greeting.WRITER.writeValueAsBytes(new Greeting("Hello, World!"));
      }
      case "/bench/stream" -> {
        response.setContentType(type);
        stream(Long.parseLong(request.getParameter("kib")) * 1024, response.getOutputStream());
        return;
      }
      default -> {
        response.sendError(HttpServletResponse.SC_NOT_FOUND);
        return;
      }
    }
    response.setContentType(type);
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
    return decimal(x);
  }

  private static byte[] decimal(long number) {
    return Long.toUnsignedString(number).getBytes(StandardCharsets.US_ASCII);
  }

  private static long upload(HttpServletRequest request) throws IOException, ServletException {
    long total = 0;
    for (Part part : request.getParts()) {
      total += part.getSize();
    }
    return total;
  }

  private static long count(HttpSession session) {
    long count = session.getAttribute("count") instanceof Long earlier ? earlier + 1 : 1;
    session.setAttribute("count", count);
    return count;
  }

  private static void stream(long bytes, OutputStream out) throws IOException {
    for (long left = bytes; left > 0; left -= PIECE.length) {
      out.write(PIECE, 0, (int) Math.min(left, PIECE.length));
    }
  }

  /** Reads into one array of the right size, which spares the copies of readAllBytes. */
  private static byte[] echo(HttpServletRequest request) throws IOException {
    byte[] body = new byte[request.getContentLength()];
    request.getInputStream().readNBytes(body, 0, body.length);
    return body;
  }
}
