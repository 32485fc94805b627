import java.util.ArrayList;
import java.util.List;
import org.eclipse.jetty.alpn.server.ALPNServerConnectionFactory;
import org.eclipse.jetty.http2.server.HTTP2CServerConnectionFactory;
import org.eclipse.jetty.http2.server.HTTP2ServerConnectionFactory;
import org.eclipse.jetty.server.ConnectionFactory;
import org.eclipse.jetty.server.HttpConfiguration;
import org.eclipse.jetty.server.HttpConnectionFactory;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;
import org.eclipse.jetty.server.SslConnectionFactory;
import org.eclipse.jetty.server.handler.ContextHandlerCollection;
import org.eclipse.jetty.servlet.DefaultServlet;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.servlet.ServletHolder;
import org.eclipse.jetty.util.Jetty;
import org.eclipse.jetty.util.ssl.SslContextFactory;
import org.eclipse.jetty.util.thread.QueuedThreadPool;

/** Embedded Jetty, with no access log and with its file cache on. */
final class JettyPeer {
  private JettyPeer() {}

  /** Serves until it is stopped; given any argument, prints its version instead. */
  public static void main(String[] arguments) throws Exception {
    if (arguments.length > 0) {
      System.out.println("Jetty " + Jetty.VERSION);
      return;
    }
    Server server = new Server(new QueuedThreadPool(Settings.THREADS));
    HttpConfiguration http = new HttpConfiguration();
    http.setSendServerVersion(false);
    listen(server, Settings.PORT, plainProtocols(http));
    if (Settings.TLS_PORT != 0) {
      listen(server, Settings.TLS_PORT, tlsProtocols(http));
    }

    ServletContextHandler bench = new ServletContextHandler();
    bench.setContextPath("/bench");
    bench.addServlet(new ServletHolder(new WorkloadServlet()), "/*");
    server.setHandler(new ContextHandlerCollection(bench, files()));

    server.start();
    server.join();
  }

  private static ServletContextHandler files() {
    ServletContextHandler files = new ServletContextHandler();
    files.setContextPath("/files");
    files.setResourceBase(Settings.FILES);
    ServletHolder servlet = files.addServlet(DefaultServlet.class, "/");
    servlet.setInitParameter("maxCacheSize", "256000000");
    servlet.setInitParameter("maxCachedFileSize", "200000000");
    servlet.setInitParameter("maxCachedFiles", "2048");
    servlet.setInitParameter("useFileMappedBuffer", "true");
    return files;
  }

  private static List<ConnectionFactory> plainProtocols(HttpConfiguration http) {
    List<ConnectionFactory> protocols = new ArrayList<>();
    protocols.add(new HttpConnectionFactory(http));
    if (Settings.HTTP2) {
      protocols.add(new HTTP2CServerConnectionFactory(http));
    }
    return protocols;
  }

  private static List<ConnectionFactory> tlsProtocols(HttpConfiguration http) {
    SslContextFactory.Server tls = new SslContextFactory.Server();
    tls.setKeyStorePath(Settings.KEY_STORE);
    tls.setKeyStorePassword(Settings.PASSWORD);
    HttpConnectionFactory http1 = new HttpConnectionFactory(http);
    ALPNServerConnectionFactory alpn = new ALPNServerConnectionFactory();
    alpn.setDefaultProtocol(http1.getProtocol());
    return List.of(
        new SslConnectionFactory(tls, alpn.getProtocol()),
        alpn,
        new HTTP2ServerConnectionFactory(http),
        http1);
  }

  private static void listen(Server server, int port, List<ConnectionFactory> protocols) {
    ServerConnector connector =
        new ServerConnector(server, protocols.toArray(new ConnectionFactory[0]));
    connector.setHost(Settings.HOST);
    connector.setPort(port);
    connector.setAcceptQueueSize(Settings.BACKLOG);
    server.addConnector(connector);
  }
}
