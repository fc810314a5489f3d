import jakarta.servlet.DispatcherType;
import jakarta.servlet.Filter;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.hadoop.conf.Configuration;
import org.apache.iceberg.CatalogUtil;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.http.UriCompliance;
import org.eclipse.jetty.server.HttpConnectionFactory;
import org.eclipse.jetty.server.Server;

/** Apache's REST servlet over a JDBC catalog. Each argument is `key=value`: the catalog's properties, and those read below. */
public class RestCatalog {
    static final Map<String, String> settings = new HashMap<>();
    static final Map<String, Long> validUntil = new ConcurrentHashMap<>();

    public static void main(String[] arguments) throws Exception {
        for (String argument : arguments) settings.put(argument.split("=", 2)[0], argument.split("=", 2)[1]);
        if (settings.containsKey("login.token")) validUntil.put(settings.get("login.token"), Long.MAX_VALUE);
        var catalog = CatalogUtil.loadCatalog("org.apache.iceberg.jdbc.JdbcCatalog", "lake", settings, new Configuration());
        var context = new ServletContextHandler();
        context.getServletHandler().setDecodeAmbiguousURIs(true);
        context.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(catalog)), "/*");
        Filter guard = (request, response, chain) -> {
            if (admits((HttpServletRequest) request, (HttpServletResponse) response)) chain.doFilter(request, response);
        };
        if (settings.containsKey("login.token")) context.addFilter(guard, "/*", EnumSet.of(DispatcherType.REQUEST));
        var server = new Server(new InetSocketAddress("127.0.0.1", Integer.parseInt(settings.get("port"))));
        var http = server.getConnectors()[0].getConnectionFactory(HttpConnectionFactory.class);
        // The levels of a namespace are joined with %1F.
        http.getHttpConfiguration().setUriCompliance(UriCompliance.UNSAFE);
        server.setHandler(context);
        server.start();
        System.out.println("The catalog is ready");
        server.join();
    }

    static boolean admits(HttpServletRequest request, HttpServletResponse response) throws IOException {
        String authorization = Objects.requireNonNullElse(request.getHeader("Authorization"), "");
        if (request.getRequestURI().equals("/v1/oauth/tokens")) {
            String credential = authorization.startsWith("Basic ")
                ? new String(Base64.getDecoder().decode(authorization.substring(6)), StandardCharsets.UTF_8)
                : request.getParameter("client_id") + ":" + request.getParameter("client_secret");
            boolean isKnown = credential.equals(settings.get("login.credential"));
            if (!isKnown || !"client_credentials".equals(request.getParameter("grant_type"))) {
                return answer(response, 401, "{'error':'invalid_client'}");
            }
            String token = UUID.randomUUID().toString();
            long seconds = Long.parseLong(settings.get("login.seconds"));
            validUntil.put(token, System.currentTimeMillis() + 1000 * seconds);
            System.out.println("Issued a token");
            return answer(response, 200, "{'access_token':'" + token + "','token_type':'bearer','expires_in':" + seconds + "}");
        }
        long until = authorization.startsWith("Bearer ") ? validUntil.getOrDefault(authorization.substring(7), 0L) : 0;
        return until > System.currentTimeMillis()
            || answer(response, 401, "{'error':{'message':'Not authorized','type':'NotAuthorizedException','code':401}}");
    }

    static boolean answer(HttpServletResponse response, int status, String json) throws IOException {
        response.setStatus(status);
        response.setContentType("application/json");
        response.getWriter().write(json.replace('\'', '"'));
        return false;
    }
}
